"""Persistence. Internal: plugins use `angelia.sdk.Storage`."""
