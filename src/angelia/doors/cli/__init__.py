"""The `angelia` command."""
