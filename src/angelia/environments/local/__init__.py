"""Commands and files on this machine."""

from angelia.environments.local.environment import LocalEnvironment

__all__ = ["LocalEnvironment"]
