"""`angelia chat` and `angelia resume`."""

import asyncio
import contextlib
import importlib
import os
import sys
from typing import Any

from angelia.app.agent import Agent
from angelia.app.home import open_home, working_folder
from angelia.app.logs import log_to
from angelia.core.errors import AngeliaError, ConfigError
from angelia.core.owners import ConversationInfo, Owner
from angelia.doors.cli import exits, keyboard
from angelia.doors.cli.arguments import Options
from angelia.doors.cli.display import Display, show_json
from angelia.doors.cli.screen import show, tell
from angelia.doors.cli.turns import Turns
from angelia.runtime.conversation import Conversation
from angelia.runtime.parts import Door


def chat(options: Options) -> int:
    options.quiet |= options.only_answer is not None
    message = None if options.command == "resume" else _message(options)
    attended = not options.json and keyboard.terminal() is not None
    toolsets = None if options.toolsets is None else options.toolsets.replace(",", " ").split()
    door = Door(name="terminal", attended=attended, yolo=options.yolo, toolsets=toolsets)

    async def consent(question: str) -> bool:
        return options.yes or (attended and await keyboard.confirm(question))

    home = open_home(None, os.environ)
    log_to(home)
    agent = Agent(home, config=_overrides(options), safe_mode=options.safe_mode, consent=consent)
    with asyncio.Runner() as runner:
        try:
            return _converse(runner, agent, door, options, message)
        finally:
            runner.run(agent.close())


def _converse(runner: asyncio.Runner, agent: Agent, door: Door, options: Options, message: str | None) -> int:
    for warning in agent.warnings:
        tell(warning)
    conversation = runner.run(_conversation(agent, door, options))
    if conversation is None:
        tell("There is nothing to resume.")
        return exits.FINISHED
    first_run = not runner.run(agent.conversations(limit=1))
    if options.command != "resume" and message is None:
        tell(f"Angelia, with {agent.model}. /help lists the commands, and Ctrl-D leaves.")
        turns = Turns(conversation, Display(quiet=options.quiet), attended=door.attended)
        return _prompt_loop(runner, conversation, turns)

    display = None
    if options.json:
        show_json({"type": "conversation", "id": conversation.info.id, "model": agent.model})
    else:
        greeting = f"Using {agent.model}. Conversation {conversation.info.id}."
        display = Display(quiet=options.quiet, greeting=greeting if first_run or not options.quiet else "")
    turns = Turns(conversation, display, attended=door.attended)
    return runner.run(turns.resume() if message is None else turns.ask(message))


def _prompt_loop(runner: asyncio.Runner, conversation: Conversation, turns: Turns) -> int:
    with contextlib.suppress(ImportError):
        importlib.import_module("readline")  # gives `input` line editing and history
    while not turns.terminated:
        try:
            line = input("> ").strip()
            word = line.partition(" ")[0]
            if word in ("/quit", "/exit"):
                return exits.FINISHED
            if word.startswith("/") and word[1:].replace("-", "_").isidentifier():  # else it is a path
                show(runner.run(conversation.command(line)))
            elif line:
                runner.run(turns.ask(line))
        except KeyboardInterrupt:
            tell("")
        except EOFError:
            tell("")
            return exits.FINISHED
        except AngeliaError as error:
            tell(str(error))
    return exits.INTERRUPTED


def _message(options: Options) -> str | None:
    """The query and any piped input. None if it is for the person to type."""
    query = options.query if options.only_answer is None else options.only_answer
    if sys.stdin.isatty() and not options.stdin:
        if query is None and options.json:
            raise ConfigError("--json needs a message. Give one with -q, or pipe it in.")
        return query
    # Where a person is watching, a pipe is there on purpose.
    piped = keyboard.piped_text(patient=options.stdin or not query or sys.stderr.isatty())
    if query is None and not piped:
        raise ConfigError('There is no terminal to chat in, and no message. Use angelia -z "TEXT".')
    return "\n\n".join(filter(None, [query, piped]))


def _overrides(options: Options) -> dict[str, Any]:
    model = {"provider": options.provider, "default": options.model}
    config: dict[str, Any] = {"model": {key: value for key, value in model.items() if value is not None}}
    return config | ({"agent": {"max_turns": options.max_turns}} if options.max_turns else {})


async def _conversation(agent: Agent, door: Door, options: Options) -> Conversation | None:
    if options.conversation is not None:
        conversation = await agent.open(options.conversation, door=door)
    elif options.command == "resume":
        if (unfinished := await _latest_unfinished(agent)) is None:
            return None
        conversation = await agent.open(unfinished.id, door=door)
    elif options.latest and (latest := await _latest(agent)):
        conversation = await agent.open(latest.id, door=door)
    else:
        if options.latest:
            tell("There is no earlier conversation, so this is a new one.")
        return agent.start(door=door)
    if conversation.info.folder != str(working_folder(None)):
        tell(f"The conversation {conversation.info.id} works in {conversation.info.folder}.")
    return conversation


async def _latest(agent: Agent) -> ConversationInfo | None:
    """This folder's, if it has one."""
    for folder in (working_folder(None), None):
        if found := await agent.conversations(owner=Owner(), folder=folder, limit=1):
            return found[0]
    return None


async def _latest_unfinished(agent: Agent) -> ConversationInfo | None:
    """This folder's, if it has one. A turn that was stopped counts only if the person has not moved on."""
    for folder in (working_folder(None), None):
        latest = await agent.conversations(owner=Owner(), folder=folder, limit=1)
        if latest and latest[0].state == "stopped":
            return latest[0]
        if found := await agent.unfinished(owner=Owner(), folder=folder):
            return found[0]
    return None
