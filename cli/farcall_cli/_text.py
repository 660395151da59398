"""Untrusted text for a person to judge: with nothing in it that they cannot see, or that a terminal obeys."""

import json
from typing import Any

from farcall._visible import visible as visible


def visible_json(value: Any, indent: int | None = 2) -> str:
    """JSON that reads back as exactly `value`, and hides nothing."""
    return "\n".join(map(visible, json.dumps(value, indent=indent, ensure_ascii=False).split("\n")))
