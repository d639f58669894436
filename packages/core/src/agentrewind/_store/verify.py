"""Reads back everything that runs need, and names what is damaged."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from agentrewind._errors import DamagedStore
from agentrewind._store import catalog, tables
from agentrewind._store.objects import NODE, Ref
from agentrewind._store.records import CheckpointRecord
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store


@dataclass
class Report:
    objects: int = 0
    problems: list[str] = field(default_factory=list)
    checkpoints: dict[str, list[int]] = field(default_factory=dict)
    """By run, those that need something damaged."""
    damaged: set[Ref] = field(default_factory=set)
    """The objects that are damaged, or have such an object below them."""


def verify(store: Store, runs: Sequence[RunRow]) -> Report:
    report, seen = Report(), set[Ref]()
    with store.using():
        report.problems += [f"the catalog: {fault}" for fault in catalog.faults(store.db)]
    for run in runs:
        with store.using():
            tables.load_all(store.db, run.id, CheckpointRecord)
            roots = list(tables.roots(store.db, run.id))
        for number, root in roots:
            # One root at a time, so that a clean-up, and the runs queued behind it, do not wait for all.
            with store.using():
                if _was_collected(store, run, root, seen):
                    continue
                _visit(store, root, seen, report)
            if root in report.damaged:
                numbers = report.checkpoints.setdefault(run.name, [])
                if number is not None and number not in numbers:
                    numbers.append(number)
    report.objects = len(seen)
    report.problems = list(dict.fromkeys(report.problems))
    return report


def _was_collected(store: Store, run: RunRow, root: Ref, seen: set[Ref]) -> bool:
    """Whether it went, rightly, since the run's roots were listed."""
    if root in seen or store.objects.locate(root):
        return False
    return all(ref != root for _, ref in tables.roots(store.db, run.id))


def _visit(store: Store, root: Ref, seen: set[Ref], report: Report) -> None:
    stack: list[tuple[Ref, list[Ref] | None]] = [(root, None)]
    while stack:
        ref, children = stack.pop()
        if children is not None:
            if not report.damaged.isdisjoint(children):
                report.damaged.add(ref)
        elif ref not in seen:
            seen.add(ref)
            try:
                if ref.startswith(NODE):
                    children = store.objects.children(ref)
                    stack += [(ref, children), *((child, None) for child in children)]
                else:
                    store.objects.get(ref)
            except DamagedStore as error:
                report.damaged.add(ref)
                report.problems.append(str(error))
