"""Drops runs, and frees the space that only they used."""

import os
from collections.abc import Iterable
from itertools import batched

from agentrewind._errors import DamagedStore
from agentrewind._store import catalog, records
from agentrewind._store.objects import NODE, Ref
from agentrewind._store.packs import Location
from agentrewind._store.store import Store

# Copying a pack to win back less than this share of it is not worth the writes.
_WORTH_REPACKING = 0.05
_CATALOG_ROW = 60


def reach(store: Store, run: str, seen: set[Ref]) -> list[Ref]:
    """Add what a run needs to `seen`, and return what was new. All below a seen node counts as seen."""
    new = []
    stack = [ref for _, ref in records.roots(store.db, run)]
    while stack:
        if (ref := stack.pop()) not in seen:
            seen.add(ref)
            new.append(ref)
            if ref.startswith(NODE):
                stack += store.objects.children(ref)
    return new


def stored_size(store: Store, refs: Iterable[Ref]) -> int:
    return sum(location.length + _CATALOG_ROW for ref in refs if (location := store.objects.locate(ref)))


def disk_usage(store: Store) -> int:
    files = [*store.packs.directory.iterdir(), *store.path.glob(f"{catalog.FILE_NAME}*")]
    return sum(path.stat().st_size for path in files if path.exists())


def drop(store: Store, runs: Iterable[str]) -> None:
    with store.commit(durable=True):
        for run in runs:
            records.delete_run(store.db, run)


def collect(store: Store) -> None:
    """Live runs wait only while the last few records are walked and the packs are rewritten."""
    needed: set[Ref] = set()
    with store.using():
        _reach_all(store, needed)
    with store.using(alone=True):
        # Meanwhile a run may have taken up an object that was garbage before.
        _reach_all(store, needed)
        _sweep(store, needed)
        _repack(store)
        store.db.execute("PRAGMA incremental_vacuum").fetchall()
        store.db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _reach_all(store: Store, needed: set[Ref]) -> None:
    for run in records.runs(store.db):
        try:
            reach(store, run.id, needed)
        except DamagedStore as error:
            raise DamagedStore(
                f"The run {run.name} is damaged ({error}), so what it needs cannot be told and no space was "
                f"freed. See `agentrewind verify`, or drop it with `agentrewind gc {run.name}`."
            ) from error


def _sweep(store: Store, needed: set[Ref]) -> None:
    db = store.db
    with store.commit(durable=True):
        garbage = [row for row in db.execute("SELECT ref FROM objects") if row[0] not in needed]
        db.executemany("DELETE FROM objects WHERE ref = ?", garbage)
        db.execute("DELETE FROM scans WHERE tree NOT IN (SELECT ref FROM objects)")


def _repack(store: Store) -> None:
    db, packs = store.db, store.packs
    used = dict(db.execute("SELECT pack, sum(length) FROM objects GROUP BY pack").fetchall())
    sizes = dict(db.execute("SELECT id, size FROM packs").fetchall())
    wasteful = [pack for pack, size in sizes.items() if used.get(pack, 0) <= size * (1 - _WORTH_REPACKING)]
    # Emptiest first: on a full disk, each makes room for the next.
    for pack in sorted(wasteful, key=lambda pack: used.get(pack, 0)):
        packs.retired = set(wasteful)
        rows = db.execute("SELECT ref, start, length FROM objects WHERE pack = ? ORDER BY start", (pack,))
        for batch in batched(rows.fetchall(), 64):
            frames = [store.objects.frame(Location(pack, start, length)) for _, start, length in batch]
            for (ref, _, _), frame in zip(batch, frames, strict=True):
                store.objects.pending[ref] = packs.append(frame)
        with store.commit(durable=True):
            db.execute("DELETE FROM packs WHERE id = ?", (pack,))
        packs.path(pack).unlink(missing_ok=True)

    # What a killed writer or clean-up left behind.
    sizes = dict(db.execute("SELECT id, size FROM packs").fetchall())
    for path in packs.directory.glob("*.pack"):
        if path.stem.isdecimal() and int(path.stem) not in sizes:
            path.unlink()
        elif path.stem.isdecimal() and path.stat().st_size > sizes[int(path.stem)]:
            os.truncate(path, sizes[int(path.stem)])
