"""Folds a journal into the next request and the state of its turn. Pure, and one entry at a time.

Nothing else holds a turn's state, which is why any process can take it up after a crash.
"""

from collections import Counter
from collections.abc import Iterator

from angelia.core import entries as e
from angelia.core.messages import Example, ToolCall
from angelia.models.base import Message, Transcript
from angelia.runtime.repeats import Repeats

# Strict chat templates want an assistant's turn before each of the user's, and none that is empty.
_NO_REPLY = "(no reply)"
_LOST_RESULT = "Interrupted: outcome unknown."


class TurnState:
    def __init__(self, opening: e.UserMessage) -> None:
        self.opening = opening
        self.ending: e.TurnEnded | None = None
        self.steps = 0
        self.notes: Counter[str] = Counter()
        self.reply: e.Reply | None = None  # the latest, until a message follows it
        self.answer = ""  # with the pieces of one that was cut off and continued
        self.started: dict[str, e.ToolStarted] = {}
        self.results: dict[str, e.ToolResult] = {}  # nested calls' too
        self.done: list[tuple[ToolCall, e.ToolResult]] = []
        self.asked: dict[str, e.Asked] = {}
        self.answers: dict[str, str] = {}
        self.repeats = Repeats()
        self.crashes = 0  # since a call last succeeded


class History:
    def __init__(self, folder: str) -> None:
        self.entries: list[e.Entry] = []
        self.transcript = Transcript()
        self.prompt: e.Prompt | None = None
        self.sections: dict[str, str] = {}  # digests of the prompt's sections as the model knows them
        self.updates: dict[str, str] = {}  # those that rode on a message, and so outrank any prompt
        self.folder = folder
        self.turn: TurnState | None = None  # the latest, ended or not
        self.endings: dict[str, e.TurnEnded] = {}  # by the key of the message that opened the turn
        self.call_ids: set[str] = set()
        self._calls: dict[str, ToolCall] = {}  # of the latest reply, until all have their result
        self._results: dict[str, e.ToolResult] = {}

    @property
    def seq(self) -> int:
        return self.entries[-1].seq if self.entries else 0

    @property
    def open_calls(self) -> list[ToolCall]:
        return [call for call in self._calls.values() if call.id not in self._results]

    def add(self, entry: e.Entry) -> None:
        self.entries.append(entry)
        match entry:
            case e.Prompt():
                self.prompt, self.sections = entry, entry.sections | self.updates
                self.transcript.system, self.transcript.tools = entry.system, entry.tools
                self.transcript.examples = list(_as_turns(entry.examples))
            case e.UserMessage():
                self._say(entry)
                self.sections |= entry.sections
                self.updates |= entry.sections
                if not entry.steering:
                    self.turn = TurnState(entry)
            case e.Note():
                self._say(e.UserMessage(f"[{entry.text}]"))
                self.transcript.wants_call = entry.wants_call
            case e.Reply():
                self._reply(entry)
            case e.Moved():
                self.folder = entry.folder
        if self.turn:
            self._follow(self.turn, entry)
        if isinstance(entry, e.ToolResult) and entry.call_id in self._calls:
            self._results.setdefault(entry.call_id, entry)
            if len(self._results) == len(self._calls):
                self._close_calls()

    def _say(self, message: e.UserMessage) -> None:
        self._close_calls()
        self.transcript.wants_call = False
        messages = self.transcript.messages
        if messages and not isinstance(messages[-1], e.Reply):
            messages.append(e.Reply(_NO_REPLY))
        messages.append(message)

    def _reply(self, reply: e.Reply) -> None:
        self._close_calls()
        self.transcript.messages.append(reply if reply.text or reply.calls else e.Reply(_NO_REPLY))
        self.transcript.wants_call = False
        self._calls = {call.id: call for call in reply.calls}
        self.call_ids.update(self._calls)

    def _close_calls(self) -> None:
        """Results go back in call order, and no call goes without one."""
        results: list[Message] = [
            self._results.get(call.id) or e.ToolResult(call.id, call.name, "unknown", _LOST_RESULT)
            for call in self._calls.values()
        ]
        self.transcript.messages += results
        self._calls, self._results = {}, {}

    def _follow(self, turn: TurnState, entry: e.Entry) -> None:
        match entry:
            case e.Reply():
                turn.steps += 1
                turn.reply = entry
                turn.answer = "" if entry.calls else turn.answer + entry.text
            case e.Note():
                turn.notes[entry.reason] += 1
                turn.reply = None
                turn.answer = turn.answer if entry.reason == "cut_off" else ""
            case e.UserMessage():
                turn.reply, turn.answer = None, ""
                turn.repeats = Repeats()
            case e.ToolStarted():
                turn.started[entry.call_id] = entry
            case e.ToolResult():
                self._count(turn, entry)
            case e.Asked():
                turn.asked[entry.id] = entry
            case e.Answered():
                turn.answers[entry.id] = entry.answer
            case e.Resumed() if turn.ending:
                del self.endings[turn.opening.key]
                turn.ending, turn.crashes = None, 0
                turn.notes.pop("empty", None)
            case e.Resumed():
                turn.crashes += 1
            case e.TurnEnded():
                turn.ending = self.endings[turn.opening.key] = entry

    def _count(self, turn: TurnState, result: e.ToolResult) -> None:
        turn.results[result.call_id] = result
        if call := self._calls.get(result.call_id):
            turn.done.append((call, result))
            turn.repeats.add(call, result)
            if result.status == "ok":
                turn.crashes = 0
                turn.notes.pop("empty", None)


def _as_turns(examples: list[Example]) -> Iterator[Message]:
    for number, example in enumerate(examples):
        yield e.UserMessage(example.request)
        for index, step in enumerate(example.steps):
            call = ToolCall(f"example_{number}_{index}", step.tool, step.arguments)
            yield e.Reply(calls=[call])
            yield e.ToolResult(call.id, call.name, "ok", step.result)
        yield e.Reply(example.answer)
