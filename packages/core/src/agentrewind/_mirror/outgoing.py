"""What a push has to send, as of one instant of the run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from agentrewind._errors import NotFound
from agentrewind._mirror import heads, packs
from agentrewind._mirror.heads import Key, Kind, Tips
from agentrewind._mirror.ledger import Ledger
from agentrewind._store import records
from agentrewind._store.catalog import snapshot
from agentrewind._store.objects import NODE, Objects, Ref
from agentrewind._store.records import CheckpointRecord, Cursor, RunRow
from agentrewind._store.store import Store

_KINDS = ("checkpoint", "move", "effect", "image")
# What tells one history from another. An amendment or a pull changes none of these.
_IDENTITY = ("created", "before", "tool", "summary")


class Vanished(Exception):
    """An object has gone. If the run has moved on since, `gc` was right to take it."""


@dataclass
class Outgoing:
    records: list[tuple[Kind, Key, bytes]]
    state: bytes
    tips: Tips
    roots: list[Ref]
    row: int
    """The last row of the catalog that this covers."""
    continues: bool
    """Whether the run has every checkpoint, rewind and effect that the mirror has."""


def read(store: Store, run: str, ledger: Ledger) -> Outgoing:
    db, position = store.db, ledger.position
    with store.using(), snapshot(db):
        if not (rows := records.runs(db, "id = ?", run)):
            raise NotFound("The run has been dropped from the store.")
        written = records.written_after(db, run, position.row, _KINDS)
        changed = [(kind, key, body) for _, kind, key, body in written if not ledger.has_record(kind, key, body)]
        cursor = _settled(store, rows[0])
        roots = [ref for *_, body in changed for ref in records.refs(records.fields(body))]
        tips: Tips = {}
        for kind in ("checkpoint", "move", "effect"):
            if (last := records.last_number(db, run, kind)) is not None:
                tips[kind] = (last + 1, _fingerprint(store, run, kind, last))
        return Outgoing(
            changed,
            _state(rows[0], cursor),
            tips,
            [*roots, *records.refs(vars(cursor))],
            written[-1][0] if written else position.row,
            all(_fingerprint(store, run, kind, count - 1) == mark for kind, (count, mark) in position.tips.items()),
        )


def batches(store: Store, roots: list[Ref], ledger: Ledger) -> Iterator[dict[Ref, bytes]]:
    """The frames that the mirror lacks, a pack at a time. The store is free in between, so `gc` awaits no network."""
    missing = _missing(store.objects, roots, ledger)
    while True:
        frames, size = {}, 0
        with store.using():
            for ref, frame in missing:
                frames[ref] = frame
                size += len(frame)
                if size >= packs.FULL or len(frames) == packs.MOST_OBJECTS:
                    break
        if not frames:
            return
        yield frames


def _missing(objects: Objects, roots: list[Ref], ledger: Ledger) -> Iterator[tuple[Ref, bytes]]:
    """Children first, so that however early a push stops, the mirror has all that lies below its nodes."""
    seen: set[Ref] = set()
    stack: list[tuple[Ref, bytes | None]] = [(ref, None) for ref in reversed(roots)]
    while stack:
        ref, frame = stack.pop()
        if frame is not None:
            yield ref, frame
        elif ref not in seen and not ledger.has_object(ref):
            seen.add(ref)
            if not (location := objects.locate(ref)):
                raise Vanished(ref)
            # Either read checks the hash, so damage does not spread to the mirror.
            children = objects.children(ref) if ref.startswith(NODE) else []
            if not ref.startswith(NODE):
                objects.get(ref)
            stack += [(ref, objects.frame(location)), *((child, None) for child in reversed(children))]


def _settled(store: Store, run: RunRow) -> Cursor:
    """A run in the middle of a rewind travels as it was just before."""
    if not (intent := run.cursor.restoring):
        return run.cursor
    saved = CheckpointRecord(**records.load_fields(store.db, run.id, "checkpoint", intent["move"]["saved"]))
    return replace(run.cursor, head=saved.id, files=saved.files, context=saved.context, foreign=[], restoring=None)


def _state(run: RunRow, cursor: Cursor) -> bytes:
    settings = {key: run.settings.get(key) for key in ("config", "harness", "container")}
    if inherited := run.settings.get("inherited_effects"):
        settings["inherited_effects"] = inherited
    if origins := run.settings.get("origins"):
        settings["origins"] = origins[-heads.MOST_ORIGINS :]
    return heads.pack(
        {"name": run.name, "workspace": run.workspace, "created": run.created, **settings, "cursor": vars(cursor)}
    )


def _fingerprint(store: Store, run: str, kind: str, number: int) -> bytes:
    fields = records.load_fields(store.db, run, kind, number)
    return heads.digest(heads.pack([fields.get(name) for name in _IDENTITY])) if fields else b""
