"""Finds the calls that a model wrote as text because its server did not parse them."""

import json
import re
from collections.abc import Callable
from typing import Any

from angelia.models.base import RawCall

_OPENING = re.compile(r"^[ \t]*(?=<tool_call>|<function=)", re.MULTILINE)
_WRAPPER = re.compile(r"\s*(?:</?tool_call>\s*)*")
_FUNCTION = re.compile(r"<function=([^>\s]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NAME = re.compile(r'\{\s*"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arguments|parameters)"\s*:')
_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n```", re.DOTALL)
_EXAMPLE = re.compile(r"\b(example|e\.g|instance|looks? like|like (this|so)|format|syntax|would)\b", re.I)


def calls_in_text(text: str, is_tool: Callable[[str], bool]) -> tuple[str, list[RawCall]]:
    """The prose and the calls. An example stays text.

    Bare JSON counts only if it is the whole reply. Tagged calls may also end one, on lines of their own.
    """
    whole = text.strip()
    fenced = _FENCED.fullmatch(whole)
    lead, rest = "", fenced[1] if fenced else whole
    if not rest.startswith(("{", "[")) and (opening := _OPENING.search(whole)):
        lead, rest = whole[: opening.start()].rstrip(), whole[opening.end() :]
        if lead.count("```") % 2 or _EXAMPLE.search(lead.rpartition("\n")[2]):
            return text, []
    calls = _parse(rest)
    if calls and all(is_tool(call.name) for call in calls):
        return lead, calls
    return text, []


def _parse(text: str) -> list[RawCall]:
    """Empty unless the text is nothing but calls."""
    calls, at = [], 0
    while (wrapper := _WRAPPER.match(text, at)) and (at := wrapper.end()) < len(text):
        if function := _FUNCTION.match(text, at):
            arguments = dict(_PARAMETER.findall(function[2]))
            calls.append(
                RawCall("", function[1], json.dumps(arguments) if arguments else function[2].strip())
            )
            at = function.end()
            continue
        try:
            value, at = json.JSONDecoder(strict=False).raw_decode(text, at)
        except (ValueError, RecursionError):
            if not (named := _NAME.match(text, at)):
                return []
            # Plainly a call, but broken: repair mends it, or the model is told.
            body, closed, after = text[named.end() :].partition("</tool_call>")
            if not closed and "<tool_call>" not in wrapper[0] and "\n\n" in body:
                return []  # prose goes on after it
            calls.append(RawCall("", named[1], body.strip()))
            at = len(text) - len(after)
            continue
        found = [_call(each) for each in (value if isinstance(value, list) else [value])]
        if not all(found):
            return []
        calls += filter(None, found)
    return calls


def _call(value: Any) -> RawCall | None:
    match value:
        case {"function": dict(inner)}:
            return _call(inner)
        case {"name": str(name), "arguments": arguments} | {"name": str(name), "parameters": arguments}:
            if "description" not in value:  # that would be a tool's schema
                return RawCall("", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
    return None
