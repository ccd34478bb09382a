"""Shell commands, in the foreground and as background jobs."""

from typing import Annotated

from msgspec import Meta, Struct

from angelia.features.terminal.jobs import listing
from angelia.features.terminal.process_tool import process_tool
from angelia.features.terminal.terminal_tool import terminal_tool
from angelia.sdk import Context, Plugin


class TerminalSettings(Struct, frozen=True):
    timeout: Annotated[float, Meta(gt=0)] = 180


async def _show_jobs(ctx: Context, _: str) -> str:
    return await listing(ctx)


def register(plugin: Plugin) -> None:
    settings = plugin.settings("terminal", TerminalSettings)
    plugin.tools(terminal_tool(settings.timeout), process_tool(settings.timeout), toolset="terminal")
    plugin.command("processes", "List this conversation's background jobs.", _show_jobs)
