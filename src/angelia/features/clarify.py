"""Lets the model ask the person a question in the middle of a turn."""

from typing import Annotated

from msgspec import Meta

from angelia.sdk import Context, Plugin, Use, tool


@tool(effects=[Use("person")], after_crash="repeat")
async def clarify(
    ctx: Context,
    question: Annotated[str, Meta(min_length=1)],
    choices: Annotated[tuple[str, ...], Meta(max_length=4), "Answers to offer. Others are possible."] = (),
) -> str:
    """Ask the user a question that you cannot settle yourself."""
    answer = await ctx.ask(question, choices)
    if answer is None:
        return "Nobody is there to answer. Take the most reasonable course, and say what you assumed."
    return f"The user answered: {answer}" if answer else "The user gave no answer."


def register(plugin: Plugin) -> None:
    plugin.tools(clarify)
