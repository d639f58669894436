"""Compares two texts, for `diff` and for the page."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import unified_diff
from itertools import islice, pairwise, takewhile

NO_NEWLINE = "\\ No newline at end of file"
_CONTEXT = 3
_MOST_COMPARISONS = 3_000_000


def unified(before: list[str], after: list[str]) -> Iterator[str]:
    """The lines of a unified diff, without file names or line ends."""
    start, before, after = _differing(before, after)
    for line in islice(unified_diff(before, after, n=_CONTEXT), 2, None):
        if line.startswith("@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(start + int(number[0])), line)
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield NO_NEWLINE


def is_slow(before: list[str], after: list[str]) -> bool:
    """Roughly: for each edit, difflib goes through the pairs of equal lines, apart from the commonest."""
    _, before, after = _differing(before, after)
    counts, common = Counter(after), max(len(after) // 100 + 1, 200 if len(after) < 200 else 0)
    pairs = sum(counts[line] for line in before if counts[line] <= common)
    old, new = set(pairwise(before)), set(pairwise(after))
    return pairs * (1 + min(len(old - new), len(new - old))) > _MOST_COMPARISONS


def _differing(before: list[str], after: list[str]) -> tuple[int, list[str], list[str]]:
    """difflib is quadratic at worst, so it gets only this stretch of each text. The number is where it starts."""
    start = _shared(before, after)
    end = max(_shared(before[start:][::-1], after[start:][::-1]) - _CONTEXT, 0)
    start = max(start - _CONTEXT, 0)
    return start, before[start : len(before) - end], after[start : len(after) - end]


def _shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))
