"""From a function's signature to a JSON schema, and from a model's arguments back to values."""

import contextlib
import inspect
import shlex
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from angelia.core.errors import ToolError
from angelia.core.messages import Json

RESOLVE = object()  # marks a path parameter
_REQUIRED = inspect.Parameter.empty


class _Parameter(Struct, frozen=True):
    kind: Any
    default: Any
    description: str


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        hints = typing.get_type_hints(function, include_extras=True)
        declared = inspect.signature(function).parameters
        self.takes_context = "ctx" in declared
        self.paths: list[str] = []
        self._parameters: dict[str, _Parameter] = {}
        for name, parameter in declared.items():
            if name == "ctx":
                continue
            kind = hints.get(name, Any)
            marks = list(_marks(kind))
            if RESOLVE in marks:
                self.paths.append(name)
            description = next((mark for mark in marks if isinstance(mark, str)), "")
            self._parameters[name] = _Parameter(kind, parameter.default, description)

    def schema(self, only: Sequence[str] | None) -> Json:
        """As plain as JSON schema gets: no references, titles or null types, which some servers refuse."""
        properties = {}
        for name, parameter in self._parameters.items():
            if only is not None and name not in only and parameter.default is not _REQUIRED:
                continue
            full = msgspec.json.schema(parameter.kind)
            properties[name] = _plain(full, full.get("$defs", {}), ())
            if parameter.description:
                properties[name]["description"] = parameter.description
            if only is None and parameter.default not in (_REQUIRED, None, False, "", (), []):
                properties[name]["default"] = msgspec.to_builtins(parameter.default)
        schema = {"type": "object", "properties": properties}
        required = self._required if only is None else list(properties)
        return {**schema, "required": required} if required else schema

    def check(self, arguments: Json) -> Json:
        given = self._named({name: value for name, value in arguments.items() if value is not None})
        if missing := [name for name in self._required if name not in arguments and name not in given]:
            raise ToolError(f"Missing argument: {', '.join(missing)}. {self._usage}")
        return {
            name: _convert(name, given.get(name), parameter.kind)
            if name in given or parameter.default is _REQUIRED
            else parameter.default
            for name, parameter in self._parameters.items()
        }

    @property
    def _required(self) -> list[str]:
        return [name for name, parameter in self._parameters.items() if parameter.default is _REQUIRED]

    @property
    def _usage(self) -> str:
        return f"The arguments are: {', '.join(self._parameters) or 'none'}."

    def _named(self, arguments: Json) -> Json:
        """Take `file_path` for `path`, or `old` for `old_string`, where only one parameter fits."""
        named = {name: value for name, value in arguments.items() if name in self._parameters}
        for name, value in arguments.items():
            if name in self._parameters:
                continue
            fits = [known for known in self._parameters if known not in named and _alike(name, known)]
            # `timeout_ms` is not `timeout`: what a number's name adds may be its unit.
            if len(fits) != 1 or (str(value).replace(".", "").isdigit() and name.startswith(fits[0])):
                raise ToolError(f"There is no argument {name!r}. {self._usage}")
            named[fits[0]] = value
        return named


def _alike(given: str, known: str) -> bool:
    shorter, longer = sorted((name.lower().replace("_", "") for name in (given, known)), key=len)
    return len(shorter) >= 3 and (longer.startswith(shorter) or longer.endswith(shorter))


def _marks(kind: Any) -> Iterator[Any]:
    """The `Annotated` marks on a type, or on the `X` of `X | None` or `list[X]`."""
    if typing.get_origin(kind) is Annotated:
        yield from kind.__metadata__
        yield from _marks(kind.__origin__)
    elif type(None) in typing.get_args(kind) or typing.get_origin(kind) in (list, tuple, Sequence):
        for member in typing.get_args(kind):
            yield from _marks(member)


def _convert(name: str, value: Any, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        for reading in _other_readings(name, value):
            with contextlib.suppress(msgspec.ValidationError):
                return msgspec.convert(reading, kind, strict=False)
        options = msgspec.json.schema(kind).get("enum")
        advice = f" Use one of: {', '.join(map(str, options))}." if options else ""
        raise ToolError(f"Bad argument {name!r}: {error}.{advice}") from None


def _other_readings(name: str, value: Any) -> Iterator[Any]:
    """What a model may have meant: a list sent as JSON text, text sent as JSON, one item for a list."""
    if isinstance(value, str):
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            yield msgspec.json.decode(value)
    elif name == "command" and isinstance(value, list):  # as some models were trained to send it
        yield shlex.join(map(str, value))
    elif value is not None:
        yield msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    yield [value]


def _plain(schema: Json, definitions: Json, seen: tuple[str, ...]) -> Json:
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        return {"type": "object"} if name in seen else _plain(definitions[name], definitions, (*seen, name))
    plain = {key: value for key, value in schema.items() if key not in ("title", "$defs", "default", "anyOf")}
    options = [
        _plain(each, definitions, seen) for each in schema.get("anyOf", []) if each != {"type": "null"}
    ]
    if options:
        plain |= options[0] if len(options) == 1 else {"anyOf": options}
    if "enum" in plain and all(isinstance(option, str) for option in plain["enum"]):
        plain = {"type": "string", **plain}
    for key in ("items", "additionalProperties"):
        if isinstance(plain.get(key), dict):
            plain[key] = _plain(plain[key], definitions, seen)
    if "properties" in plain:
        plain["properties"] = {
            key: _plain(each, definitions, seen) for key, each in plain["properties"].items()
        }
    return plain
