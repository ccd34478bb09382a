"""Doors turn the outside world into commands, and show events. Internal."""
