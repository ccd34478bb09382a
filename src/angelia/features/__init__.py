"""The built-in capabilities. Each is a plugin that imports `angelia.sdk` and nothing else of ours."""
