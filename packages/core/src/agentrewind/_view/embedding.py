"""Puts data inside a script element, where no text of its own can end the element."""

import json
from typing import Any


def embedded(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    return text.encode(errors="backslashreplace").decode()


def weight(value: Any) -> int:
    """The bytes that it adds to the page."""
    return len(embedded(value).encode())
