"""Compares two texts, unless that would take long."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import pairwise, takewhile

_CONTEXT = 3
_NO_NEWLINE = "\\ No newline at end of file"
_MOST_COMPARISONS = 3_000_000


def unified(before: list[str], after: list[str]) -> list[str] | None:
    """The lines of a unified diff, without file names or line ends. None if the texts differ too much."""
    # difflib is quadratic at worst, so it gets only the stretch that differs.
    start = _shared(before, after)
    end = max(_shared(before[start:][::-1], after[start:][::-1]) - _CONTEXT, 0)
    start = max(start - _CONTEXT, 0)
    before, after = before[start : len(before) - end], after[start : len(after) - end]
    if _comparisons(before, after) > _MOST_COMPARISONS:
        return None
    # In a file that came or went whole, a missing last newline is no difference.
    return [line for line in _lines(before, after, start) if (before and after) or line != _NO_NEWLINE]


def _shared(one: list[str], other: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _comparisons(before: list[str], after: list[str]) -> int:
    """Roughly: for each edit, difflib goes through the pairs of equal lines, apart from the commonest."""
    counts, common = Counter(after), max(len(after) // 100 + 1, 200 if len(after) < 200 else 0)
    pairs = sum(counts[line] for line in before if counts[line] <= common)
    neighbours = set(pairwise(before)), set(pairwise(after))
    return pairs * (1 + min(len(neighbours[0] - neighbours[1]), len(neighbours[1] - neighbours[0])))


def _lines(before: list[str], after: list[str], offset: int) -> Iterator[str]:
    for group in SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        yield f"@@ -{offset + group[0][1] + 1} +{offset + group[0][3] + 1} @@"
        for tag, old_start, old_end, new_start, new_end in group:
            if tag == "equal":
                yield from _signed(" ", before[old_start:old_end])
            else:
                yield from _signed("-", before[old_start:old_end])
                yield from _signed("+", after[new_start:new_end])


def _signed(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + line.removesuffix("\n")
        if not line.endswith("\n"):
            yield _NO_NEWLINE
