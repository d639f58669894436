"""Arranges a run's checkpoints as a tree, for the terminal and the page alike.

An attempt is listed below the checkpoint that it started from, one lane to the right, and the line that was kept
goes on after it. While rewinds only go backwards, that is also the order in which things happened.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from agentrewind._run.history import History
from agentrewind._store.records import CheckpointRecord, EffectRecord, RewindRecord

_LANES_IN_TIME_ORDER = 3
"""From here on the largest branch keeps its lane, so each further lane needs twice the checkpoints."""


@dataclass
class Row:
    record: CheckpointRecord
    lane: int
    forks: bool
    """Whether it leaves its parent's lane."""
    rails: tuple[bool, ...]
    """For each lane up to its own, whether a line goes on below it."""
    rewinds: list[RewindRecord] = field(default_factory=list)
    """Those that left from here."""
    effects: list[EffectRecord] = field(default_factory=list)

    @property
    def abandoned(self) -> bool:
        return self.lane > 0


def arrange(history: History) -> list[list[Row]]:
    """The rows of each conversation."""
    tree = _Tree(history)
    conversations = [list(tree.rows(root)) for root in tree.children[None]]
    rows = {row.record.id: row for conversation in conversations for row in conversation}
    for rewind in history.rewinds:
        rows[rewind.saved].rewinds.append(rewind)
    for effect in history.effects if rows else ():
        # The checkpoint that follows an effect may not have been taken yet.
        rows[effect.before if effect.before in rows else effect.after or 0].effects.append(effect)
    return conversations


class _Tree:
    def __init__(self, history: History) -> None:
        self._records = history.checkpoints
        self._kept = {record.id for tip in _tips(history) for record in history.lineage(tip)}
        self.children: defaultdict[int | None, list[int]] = defaultdict(list)
        for record in self._records:
            self.children[record.parent].append(record.id)
        self._sizes = [1] * len(self._records)
        for record in reversed(self._records):
            if record.parent is not None:
                self._sizes[record.parent] += self._sizes[record.id]

    def rows(self, root: int) -> Iterator[Row]:
        stack: list[tuple[int, tuple[bool, ...], bool]] = [(root, (), False)]
        while stack:
            number, outer, forks = stack.pop()
            children, heir = self.children[number], self._heir(number, len(outer))
            yield Row(self._records[number], len(outer), forks, (*outer, bool(children)))
            if heir is not None:
                stack.append((heir, outer, False))
            branches = [child for child in reversed(children) if child != heir]
            stack += [(child, (*outer, heir is not None or child != branches[0]), True) for child in branches]

    def _heir(self, number: int, lane: int) -> int | None:
        """The child that stays in this lane."""
        children = self.children[number]
        if lane == 0:
            return next((child for child in children if child in self._kept), None)
        return max(children, key=None if lane < _LANES_IN_TIME_ORDER else self._sizes.__getitem__, default=None)


def _tips(history: History) -> list[int]:
    """Where each conversation was left."""
    roots: list[int] = []
    tips: dict[int, int] = {}
    targets = {rewind.saved: rewind.landing for rewind in history.rewinds}
    for record in history.checkpoints:
        roots.append(record.id if record.parent is None else roots[record.parent])
        tips[roots[-1]] = record.id
        if (target := targets.get(record.id)) is not None and target < len(roots):
            tips[roots[target]] = target
    if history.head is not None:
        tips[roots[history.head]] = history.head
    return list(tips.values())
