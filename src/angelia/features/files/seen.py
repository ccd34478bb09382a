"""What this conversation last saw of each file, so that it overwrites nobody's changes."""

import hashlib
from typing import Literal

from msgspec import Struct

from angelia.sdk import Collection, Context


class _Seen(Struct, frozen=True):
    digest: str = ""
    version: str = ""  # stands in for the digest of a file that was not read in one piece


_SEEN = Collection("seen", _Seen)


def remember_content(ctx: Context, path: str, data: bytes) -> None:
    ctx.storage.put(_SEEN, _key(path), _Seen(digest=_digest(data)))


def remember_version(ctx: Context, path: str, version: str) -> None:
    ctx.storage.put(_SEEN, _key(path), _Seen(version=version))


def forget(ctx: Context, path: str) -> None:
    ctx.storage.delete(_SEEN, _key(path))


async def state(ctx: Context, path: str, data: bytes, version: str) -> Literal["unread", "changed", "seen"]:
    seen = await ctx.storage.get(_SEEN, _key(path))
    if seen is None:
        return "unread"
    same = seen.digest == _digest(data) if seen.digest else seen.version == version
    return "seen" if same else "changed"


def _key(path: str) -> str:
    # A file's name need not be valid text, but a key must be.
    return path.encode(errors="backslashreplace").decode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
