"""A run's record. Reading it needs no lock and never restores anything."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

from agentrewind._environment.files import named_paths
from agentrewind._environment.files.keep import normalize_keep
from agentrewind._errors import DamagedStore, NotFound, RewindError
from agentrewind._store import blobs, contexts, tables
from agentrewind._store.catalog import snapshot
from agentrewind._store.dropped import is_dropped
from agentrewind._store.objects import Ref
from agentrewind._store.records import CheckpointRecord, EffectRecord, MarkRecord, Record, RewindRecord
from agentrewind._store.state import RunRow, RunState
from agentrewind._store.store import Store
from agentrewind._text import clip, shown


def find_run(store: Store, name: str) -> RunRow:
    if name.isprintable() and (found := tables.runs(store.db, "name = ?", name)):
        return found[0]
    names = [row.name for row in tables.runs(store.db)]
    close = [each for each in names if each.startswith(name)][-1:] or get_close_matches(name[:200], names, n=1)
    hint = f"Did you mean {close[0]}?" if close else "`agentrewind runs` lists them."
    raise NotFound(f"There is no run called {clip(name, 80)} in {shown(store.path)}. {hint}")


class History:
    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        with store.using(), snapshot(store.db):
            self.run = find_run(store, name)
            self.checkpoints, self.rewinds = tables.load_history(store.db, self.run)
            self.effects = tables.load_all(store.db, self.run.id, EffectRecord)

    @property
    def head(self) -> int | None:
        return self.run.state.head

    def add(self, state: RunState, written: Iterable[Record]) -> None:
        """Take in what has just been committed."""
        for record in written:
            match record:
                case CheckpointRecord():
                    self.checkpoints[record.id : record.id + 1] = [record]
                case RewindRecord():
                    self.rewinds[record.id : record.id + 1] = [record]
                case EffectRecord():
                    self.effects[record.id : record.id + 1] = [record]
        self.run.state = state

    def mark(self, key: str) -> MarkRecord | None:
        with self.store.using():
            mark = tables.load_mark(self.store.db, self.run.id, key)
        if not (mark and is_dropped(mark)):
            return mark
        if key != self.run.state.turn.mark:
            raise DamagedStore(f"The files of that step of {self.run.name} were dropped after damage. Choose another.")
        return None

    def checkpoint(self, number: int) -> CheckpointRecord:
        """One that still has its content."""
        if is_dropped(record := self.record(number)):
            raise DamagedStore(
                f"Checkpoint {number} of {self.run.name} was dropped after damage to the store, so its files are gone. "
                "Choose another checkpoint."
            )
        return record

    def record(self, number: int) -> CheckpointRecord:
        if isinstance(number, int) and not isinstance(number, bool) and 0 <= number < len(self.checkpoints):
            return self.checkpoints[number]
        known = f"Its numbers are 0 to {len(self.checkpoints) - 1}." if self.checkpoints else "It has none yet."
        raise RewindError(f"The run {self.run.name} has no checkpoint {clip(repr(number), 40)}. {known}")

    def lineage(self, number: int | None) -> list[CheckpointRecord]:
        """From the first checkpoint of its conversation to this one."""
        line = []
        while number is not None:
            line.append(self.checkpoints[number])
            number = line[-1].parent
        return line[::-1]

    def abandoned_by(self, target: int | None) -> list[CheckpointRecord]:
        """The checkpoints that lead to the head and not to `target`."""
        return self.leading_only_to(self.head, target)

    def leading_only_to(self, number: int | None, other: int | None) -> list[CheckpointRecord]:
        shared = {checkpoint.id for checkpoint in self.lineage(other)}
        return [checkpoint for checkpoint in self.lineage(number) if checkpoint.id not in shared]

    def conversation(self, of: int | None = None) -> set[int]:
        """The head's tree of checkpoints, or that one's. A harness that starts afresh under one name starts another."""
        members = {checkpoint.id for checkpoint in self.lineage(self.head if of is None else of)[:1]}
        for checkpoint in self.checkpoints:
            if checkpoint.parent in members:
                members.add(checkpoint.id)
        return members

    def conversation_rewinds(self) -> list[RewindRecord]:
        """Those that took the head's conversation back, and not just its environment."""
        members = self.conversation() if self.rewinds else set()
        return [each for each in self.rewinds if each.target in members and each.kind != "align" and not each.paths]

    def effects_unknown_at(self, target: int) -> list[EffectRecord]:
        """Effects of this conversation that the context at `target` has not seen."""
        seen, members = {checkpoint.id for checkpoint in self.lineage(target)}, self.conversation()
        return [each for each in self.effects if each.after in members and each.before not in seen]

    def effects_crossed(self, target: int) -> list[EffectRecord]:
        """Effects that still stand, and lie between `target` and the present."""
        between = {len(self.checkpoints), *(checkpoint.id for checkpoint in self.abandoned_by(target))}
        return [effect for effect in self.effects if effect.before in between and not effect.undone]

    def keep(self, items: Sequence[str]) -> tuple[str, ...]:
        return tuple(normalize_keep(self.run.workspace, self.run.settings.container, items))

    def locate(self, path: object) -> bytes:
        """A path that someone has named, as the run's trees have it."""
        return named_paths.locate(self.run.workspace, self.run.settings.container, path)

    def spelling(self, path: bytes) -> str:
        return named_paths.spelling(self.run.settings.container, path)

    def label(self, path: bytes) -> str:
        return shown(self.spelling(path))

    def context(self, ref: Ref | None) -> Any:
        with self.store.using():
            return contexts.read(self.store.objects, ref) if ref else None

    def read(self, ref: Ref | None) -> Any:
        """Any other JSON value, such as a checkpoint's parts."""
        with self.store.using():
            return blobs.read_json(self.store.objects, ref) if ref else None
