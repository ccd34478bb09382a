"""Between a file's bytes and its text, without changing either."""

import codecs
import re
from collections import defaultdict, deque

from msgspec import Struct

from angelia.sdk import ToolError

_SAMPLE = 8192
_CONTROL_BYTE = rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]"


class Encoding(Struct, frozen=True):
    codec: str = "utf-8"
    bom: bytes = b""

    def encode(self, text: str, name: str) -> bytes:
        try:
            return self.bom + text.encode(self.codec)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"{name} is {self.codec} text, which cannot hold {text[error.start]!r}. "
                "Use another character, or convert the file to UTF-8 first."
            ) from None


_MARKED = (
    Encoding("utf-8", codecs.BOM_UTF8),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE),
)


def detect(data: bytes, *, whole: bool = True) -> Encoding | None:
    """The encoding of a file or of its start. None for a binary file."""
    sample = data[:_SAMPLE]
    for marked in _MARKED:
        if sample.startswith(marked.bom):
            return None if "\0" in sample.decode(marked.codec, "replace") else marked
    if b"\0" in sample:
        return None
    if _decodes(data, "utf-8", whole):
        return Encoding()
    # Any bytes pass as Latin-1, but one in ten of random bytes is a control character.
    if len(re.findall(_CONTROL_BYTE, sample)) > len(sample) / 20:
        return None
    return Encoding("cp1252" if _decodes(data, "cp1252", whole) else "latin-1")


def decode(data: bytes) -> tuple[str, Encoding] | None:
    """The text, if encoding it again gives the same bytes."""
    encoding = detect(data)
    if encoding is None:
        return None
    try:
        return data.removeprefix(encoding.bom).decode(encoding.codec), encoding
    except UnicodeDecodeError:
        return None


def mixes_encodings(before: bytes, after: bytes, encoding: Encoding) -> bool:
    """Whether one-byte letters would be added to a file that only a few bad bytes keep from being UTF-8."""
    if encoding.codec not in ("cp1252", "latin-1"):
        return False
    old, new = before.decode(errors="replace"), after.decode(errors="replace")
    stray = old.count("\ufffd")
    return new.count("\ufffd") > stray and len(re.findall(r"[^\x00-\x7f]", old)) >= 2 * stray


def _decodes(data: bytes, codec: str, whole: bool) -> bool:
    try:
        codecs.getincrementaldecoder(codec)().decode(data, final=whole)
    except UnicodeDecodeError:
        return False
    return True


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def split_lines(text: str) -> list[str]:
    """Lines without their endings. Unlike `str.splitlines`, it counts them as grep and editors do."""
    return with_lf(text).removesuffix("\n").split("\n") if text else []


def ended_lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def ending_at(text: str, position: int) -> str:
    """The ending of the line at this position, or else of the line before."""
    newline = text.find("\n", position)
    if newline < 0:
        newline = text.rfind("\n")
    return "\r\n" if newline > 0 and text[newline - 1] == "\r" else "\n"


def with_endings_of(old: str, new: str, default: str = "\n") -> str:
    """`new`, which has LF endings, with the endings of the text that it replaces."""
    endings = re.findall(r"\r?\n", old) or [default]
    if len(set(endings)) == 1:
        return new.replace("\n", endings[0])
    known: defaultdict[str, deque[str]] = defaultdict(deque)
    for line, ending in zip(split_lines(old), endings, strict=False):
        known[line].append(ending)
    *lines, rest = new.split("\n")
    for index, line in enumerate(lines):
        lines[index] += known[line].popleft() if known[line] else endings[min(index, len(endings) - 1)]
    return "".join(lines) + rest
