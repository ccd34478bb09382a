"""Read the first facts of a GGUF file. The `gguf` library parses the whole vocabulary, for seconds."""

import os
from pathlib import Path
from typing import BinaryIO

import msgspec

_MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_LONGEST_NAME = 65_535


class ModelFacts(msgspec.Struct, frozen=True):
    architecture: str
    context_length: int


def is_gguf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_facts(path: Path) -> ModelFacts:
    """Raises ValueError if the file is damaged or is not a language model."""
    architecture = ""
    windows: dict[str, int] = {}
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it is not a GGUF file")
        file.seek(4 + 8, os.SEEK_CUR)  # The version and the tensor count.
        for _ in range(_read_integer(file, 8)):
            key, kind = _read_name(file), _read_integer(file, 4)
            if key == "general.architecture" and kind == _STRING:
                architecture = _read_name(file)
            elif key.endswith(".context_length") and kind in _NUMBER_BYTES:
                windows[key.removesuffix(".context_length")] = _read_integer(file, _NUMBER_BYTES[kind])
            else:
                _skip_value(file, kind)
            if architecture in windows:
                return ModelFacts(architecture, windows[architecture])
    raise ValueError("it does not describe a language model")


def _read_integer(file: BinaryIO, size: int) -> int:
    content = file.read(size)
    if len(content) < size:
        raise ValueError("its header is cut short")
    return int.from_bytes(content, "little")


def _read_name(file: BinaryIO) -> str:
    length = _read_integer(file, 8)
    if length > _LONGEST_NAME:
        raise ValueError("its header is damaged")
    return file.read(length).decode(errors="replace")


def _skip_value(file: BinaryIO, kind: int) -> None:
    if kind in _NUMBER_BYTES:
        _read_integer(file, _NUMBER_BYTES[kind])
    elif kind == _STRING:
        file.seek(_read_integer(file, 8), os.SEEK_CUR)
    elif kind == _ARRAY:
        item_kind = _read_integer(file, 4)
        for _ in range(_read_integer(file, 8)):
            _skip_value(file, item_kind)
    else:
        raise ValueError("its header is damaged")
