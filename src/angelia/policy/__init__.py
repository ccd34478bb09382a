"""Allow, ask or deny, from a call's declared effects. Internal."""

from angelia.policy.rules import Bounds, judge

__all__ = ["Bounds", "judge"]
