"""Turning untrusted text and raw file names into something safe to show."""

import os
import re
from collections.abc import Sequence

# Control characters, direction overrides, and the surrogates that stand for undecodable bytes.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
NOT_ENCODABLE = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")
"""What no path or command can hold. Of the surrogates, only those that stand for undecodable bytes can."""


def printable(text: str) -> str:
    """Escape whatever a terminal would act on or fail to encode. Tabs and newlines stay."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(path: str | bytes | os.PathLike[str]) -> str:
    """A path on one line."""
    return printable(os.fsdecode(path)).replace("\n", "\\n") or "."


def clip(text: str, limit: int) -> str:
    """One line of at most `limit` characters. The middle goes, as output tends to end with its verdict."""
    if len(text) > 20 * limit:
        text = f"{text[: 10 * limit]} {text[-10 * limit :]}"
    line = printable(" ".join(text.split()))
    if len(line) <= limit:
        return line
    half = (limit - 3) // 2
    return f"{line[:half]}...{line[-half:]}"


def some(names: Sequence[str], limit: int, total: int | None = None) -> str:
    """The first few names, and how many more there are."""
    listed = [clip(name, 120) for name in names[:limit]]
    more = (len(names) if total is None else total) - len(listed)
    return ", ".join(listed) + (f" and {more:,} more" if more > 0 else "")


def size(count: float) -> str:
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1000:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"
