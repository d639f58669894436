"""Refuses a value that would not come back from the store as it went in."""

import math
from typing import Any

from agentrewind._errors import RewindError
from agentrewind._text import clip

_DEEPEST = 500


def require_json(value: Any) -> None:
    """Stricter than `json.dumps`, which turns keys into text and writes NaN. A tuple passes as a list."""
    stack = [(value, 0)]
    while stack:
        item, depth = stack.pop()
        if depth > _DEEPEST:
            raise _refusal(f"it holds itself, or is nested more than {_DEEPEST} deep")
        if isinstance(item, dict):
            for key in (key for key in item if not isinstance(key, str)):
                raise _refusal(f"the key {clip(repr(key), 40)} is not text")
            stack += [(each, depth + 1) for each in item.values() if not isinstance(each, str)]
        elif isinstance(item, list | tuple):
            stack += [(each, depth + 1) for each in item if not isinstance(each, str)]
        elif isinstance(item, float) and not math.isfinite(item):
            raise _refusal(f"{item} is not a JSON number")
        elif not isinstance(item, str | int | float | None):
            raise _refusal(f"it holds a value of type {type(item).__name__}")


def _refusal(cause: str) -> RewindError:
    return RewindError(f"Only JSON values can be saved, and {cause}. Convert it first.")
