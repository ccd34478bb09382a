"""Where commands run and files live. Internal: plugins import `angelia.sdk`."""
