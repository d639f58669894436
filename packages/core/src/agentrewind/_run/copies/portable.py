"""A run's records, apart from the store that has their objects."""

from dataclasses import dataclass
from typing import Self

from agentrewind._run.history import find_run
from agentrewind._store import tables
from agentrewind._store.catalog import snapshot
from agentrewind._store.objects import Ref
from agentrewind._store.records import CheckpointRecord, EffectRecord, RewindRecord
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store


@dataclass
class PortableRun:
    """Marks and queued requests are left out, as they belong to a harness's own storage and to a live process."""

    row: RunRow
    checkpoints: list[CheckpointRecord]
    rewinds: list[RewindRecord]
    effects: list[EffectRecord]
    image_copies: dict[bytes, Ref]

    @classmethod
    def read(cls, store: Store, name: str) -> Self:
        db = store.db
        with store.using(), snapshot(db):
            row = find_run(store, name)
            return cls(
                row,
                tables.load_all(db, row.id, CheckpointRecord),
                tables.load_all(db, row.id, RewindRecord),
                tables.load_all(db, row.id, EffectRecord),
                tables.load_image_copies(db, row.id),
            )
