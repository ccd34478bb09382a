"""Keeps known secrets out of what is journalled and sent."""

import re
from collections.abc import Mapping
from typing import Any

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.I)
MIN_LENGTH = 12  # shorter values are mostly placeholders such as `lm-studio`, which stand in ordinary text


class Secrets:
    def __init__(self, variables: Mapping[str, str]) -> None:
        secret = {
            value: f"[masked {name}]"
            for name, value in variables.items()
            if _SECRET_NAME.search(name) and len(value) >= MIN_LENGTH and not value.startswith("/")
        }
        self._masks = dict(sorted(secret.items(), key=lambda pair: -len(pair[0])))

    def mask(self, value: Any) -> Any:
        """Text, or JSON data with text in it."""
        if isinstance(value, str):
            for secret, mask in self._masks.items():
                value = value.replace(secret, mask)
        elif isinstance(value, dict):
            return {key: self.mask(each) for key, each in value.items()}
        elif isinstance(value, list):
            return [self.mask(each) for each in value]
        return value

    def mask_in(self, text: str) -> str | None:
        return next((mask for mask in self._masks.values() if mask in text), None)
