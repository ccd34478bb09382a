"""Typed records that every other floor shares. No I/O. Internal: plugins import `angelia.sdk`."""
