"""Read the first facts of a GGUF file. The `gguf` library parses the whole vocabulary, for seconds."""

import os
from pathlib import Path
from typing import BinaryIO

import msgspec

_MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_INTEGER_KINDS = (4, 5, 10, 11)
_LONGEST_NAME = 65_535
_LONGEST_WINDOW = 2**31 - 1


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
            elif key.endswith(".context_length") and kind in _INTEGER_KINDS:
                windows[key.removesuffix(".context_length")] = _read_integer(file, _NUMBER_BYTES[kind])
            else:
                _skip_value(file, kind)
            if architecture in windows:
                if not 0 < windows[architecture] <= _LONGEST_WINDOW:
                    raise ValueError("its header is damaged")
                return ModelFacts(architecture, windows[architecture])
    raise ValueError("it does not describe a language model")


def _read_exactly(file: BinaryIO, size: int) -> bytes:
    content = file.read(size)
    if len(content) < size:
        raise ValueError("its header is cut short")
    return content


def _read_integer(file: BinaryIO, size: int) -> int:
    return int.from_bytes(_read_exactly(file, size), "little")


def _read_name(file: BinaryIO) -> str:
    length = _read_integer(file, 8)
    if length > _LONGEST_NAME:
        raise ValueError("its header is damaged")
    return _read_exactly(file, length).decode(errors="replace")


def _skip_value(file: BinaryIO, kind: int) -> None:
    count = 1
    if kind == _ARRAY:
        kind, count = _read_integer(file, 4), _read_integer(file, 8)
    if kind in _NUMBER_BYTES:
        _skip_bytes(file, count * _NUMBER_BYTES[kind])
    elif kind == _STRING:
        for _ in range(count):
            _skip_bytes(file, _read_integer(file, 8))
    else:  # llama.cpp takes no array of arrays either.
        raise ValueError("its header is damaged")


def _skip_bytes(file: BinaryIO, size: int) -> None:
    if file.tell() + size > os.fstat(file.fileno()).st_size:
        raise ValueError("its header is cut short")
    file.seek(size, os.SEEK_CUR)
