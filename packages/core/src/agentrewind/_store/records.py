"""What the catalog says about runs. Inside a record, every `bytes` value is a reference to an object."""

import json
import os
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import msgpack

from agentrewind._store.objects import Ref

type Span = list[Ref]
"""The files before and after a stretch of time in which none of the run's tools were running."""

type CheckpointKind = Literal["step", "manual", "present", "partial"]
type MoveKind = Literal["model", "direct", "undo", "align", "best"]


@dataclass
class CheckpointRecord:
    KIND: ClassVar[str] = "checkpoint"

    id: int
    parent: int | None
    created: float
    kind: CheckpointKind
    label: str | None
    files: Ref
    parts: Ref | None
    context: Ref | None
    foreign: list[Span]
    """Other people's changes since the parent."""
    changed: list[str]
    """The first few paths that differ from the parent."""
    changed_count: int
    versions: dict[str, list[str]]
    """For those of them that were edited, the start of the content's hash before and after."""
    uncaptured: list[str]
    notes: dict[str, Any]
    """What happened since the parent, as `Recovery` saw it."""


@dataclass
class MoveRecord:
    """A rewind, an undo, or the environment following the harness's own time travel or resume."""

    KIND: ClassVar[str] = "move"

    id: int
    created: float
    kind: MoveKind
    saved: int
    target: int
    lesson: str | None
    facts: dict[str, Any]


@dataclass
class MarkRecord:
    """The environment at a step of the harness that needs no checkpoint, under the harness's own id."""

    KIND: ClassVar[str] = "mark"

    id: str
    checkpoint: int | None
    files: Ref
    parts: Ref | None
    foreign: list[Span]


@dataclass
class EffectRecord:
    KIND: ClassVar[str] = "effect"

    id: int
    after: int | None
    before: int
    """It happened between these two checkpoints."""
    name: str
    tool: str
    arguments: Ref
    summary: str
    barrier: bool
    undone: bool = False
    failure: str | None = None
    """Why undoing it failed."""


@dataclass
class RequestRecord:
    """A person's rewind that waits for the next step of a live run."""

    KIND: ClassVar[str] = "request"

    id: str
    kind: MoveKind
    target: int
    lesson: str | None
    keep: list[str]


@dataclass
class Cursor:
    """Where a run stands now."""

    head: int | None = None
    files: Ref | None = None
    """The files as last seen."""
    acting: bool = False
    """Whether the run's tools may have been running since then."""
    foreign: list[Span] = field(default_factory=list)
    """Other people's changes since the head."""
    context: Ref | None = None
    """The newest context, which at the end of a turn is later than the head's."""
    restoring: dict[str, Any] | None = None
    """The plan of a restore that has started and not finished."""
    notes: dict[str, Any] = field(default_factory=dict)


type Record = CheckpointRecord | MoveRecord | MarkRecord | EffectRecord | RequestRecord


@dataclass
class RunRow:
    id: str
    name: str
    workspace: str
    created: float
    updated: float
    settings: dict[str, Any]
    cursor: Cursor


def _pack(record: Record | Cursor) -> bytes:
    return msgpack.packb(vars(record), unicode_errors="surrogatepass")


def _unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, unicode_errors="surrogatepass")


@contextmanager
def _decoding() -> Iterator[None]:
    """SQLite checks the structure of its pages, and not the values in them."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise sqlite3.DataError("a record cannot be decoded") from error


def runs(db: sqlite3.Connection, where: str = "1", *values: Any) -> list[RunRow]:
    rows = db.execute(f"SELECT * FROM runs WHERE {where} ORDER BY updated", values).fetchall()
    with _decoding():
        return [
            RunRow(id, name, os.fsdecode(path), created, updated, json.loads(settings), Cursor(**_unpack(cursor)))
            for id, name, path, created, updated, settings, cursor in rows
        ]


def create_run(db: sqlite3.Connection, name: str, workspace: str) -> None:
    now = time.time()
    db.execute(
        "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, '{}', ?)",
        (uuid.uuid4().hex, name, os.fsencode(workspace), now, now, _pack(Cursor())),
    )


def insert_run(db: sqlite3.Connection, run: RunRow) -> None:
    values = (run.id, run.name, os.fsencode(run.workspace), run.created, time.time(), json.dumps(run.settings))
    db.execute("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", (*values, _pack(run.cursor)))


def save_settings(db: sqlite3.Connection, run: str, settings: dict[str, Any]) -> None:
    db.execute("UPDATE runs SET settings = ? WHERE id = ?", (json.dumps(settings), run))


def rebind(db: sqlite3.Connection, run: str, workspace: bytes) -> None:
    db.execute("UPDATE runs SET workspace = ? WHERE id = ?", (workspace, run))


def save_cursor(db: sqlite3.Connection, run: str, cursor: Cursor) -> None:
    db.execute("UPDATE runs SET cursor = ?, updated = ? WHERE id = ?", (_pack(cursor), time.time(), run))


def save(db: sqlite3.Connection, run: str, record: Record) -> None:
    db.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", (run, record.KIND, record.id, _pack(record)))


def load_all[R: (CheckpointRecord, MoveRecord, EffectRecord)](
    db: sqlite3.Connection, run: str, kind: type[R]
) -> list[R]:
    rows = db.execute("SELECT body FROM records WHERE run = ? AND kind = ? ORDER BY key", (run, kind.KIND))
    with _decoding():
        loaded = [kind(**_unpack(body)) for (body,) in rows.fetchall()]
    # They are looked up by position, so a gap would make a rewind go to the wrong one.
    for number, record in enumerate(loaded):
        if record.id != number:
            raise sqlite3.DataError(f"the record of {kind.KIND} {number} is missing")
    return loaded


def load_mark(db: sqlite3.Connection, run: str, key: str) -> MarkRecord | None:
    query = "SELECT body FROM records WHERE run = ? AND kind = ? AND key = ?"
    row = db.execute(query, (run, MarkRecord.KIND, key)).fetchone()
    with _decoding():
        return MarkRecord(**_unpack(row[0])) if row else None


def fields(body: bytes) -> dict[str, Any]:
    with _decoding():
        return dict(_unpack(body))


def load_fields(db: sqlite3.Connection, run: str, kind: str, key: int) -> dict[str, Any]:
    """Empty if there is no such record."""
    row = db.execute("SELECT body FROM records WHERE run = ? AND kind = ? AND key = ?", (run, kind, key)).fetchone()
    return fields(row[0]) if row else {}


def last_number(db: sqlite3.Connection, run: str, kind: str) -> int | None:
    last: int | None = db.execute("SELECT max(key) FROM records WHERE run = ? AND kind = ?", (run, kind)).fetchone()[0]
    return last


def written_after(
    db: sqlite3.Connection, run: str, row: int, kinds: Sequence[str]
) -> list[tuple[int, Any, Any, bytes]]:
    """The row, kind, key and body of each. Saving a record again gives it a row past all others."""
    # The plus keeps SQLite from walking the index of all the run's records.
    query = f"SELECT rowid, kind, key, body FROM records WHERE {'+run' if row else 'run'} = ? AND rowid > ?"
    query += f" AND kind IN ({','.join('?' * len(kinds))}) ORDER BY rowid"
    return db.execute(query, (run, row, *kinds)).fetchall()


def load_image_copies(db: sqlite3.Connection, run: str) -> dict[bytes, Ref]:
    """The files that were fetched from the run's container image, by path."""
    rows = db.execute("SELECT key, body FROM records WHERE run = ? AND kind = 'image'", (run,)).fetchall()
    with _decoding():
        return {path: _unpack(body)["content"] for path, body in rows}


def save_image_copies(db: sqlite3.Connection, run: str, copies: dict[bytes, Ref]) -> None:
    rows = [(run, path, msgpack.packb({"content": ref})) for path, ref in copies.items()]
    db.executemany("REPLACE INTO records VALUES (?, 'image', ?, ?)", rows)


def first_request(db: sqlite3.Connection, run: str) -> RequestRecord | None:
    query = "SELECT body FROM records WHERE run = ? AND kind = ? ORDER BY rowid"
    rows = db.execute(query, (run, RequestRecord.KIND)).fetchall()
    with _decoding():
        return RequestRecord(**_unpack(rows[0][0])) if rows else None


def delete(db: sqlite3.Connection, run: str, record: Record) -> bool:
    query = "DELETE FROM records WHERE run = ? AND kind = ? AND key = ?"
    return db.execute(query, (run, record.KIND, record.id)).rowcount > 0


def delete_run(db: sqlite3.Connection, run: str) -> None:
    db.execute("DELETE FROM runs WHERE id = ?", (run,))


def count(db: sqlite3.Connection, run: str, kind: type[Record]) -> int:
    query = "SELECT count(*) FROM records WHERE run = ? AND kind = ?"
    return int(db.execute(query, (run, kind.KIND)).fetchone()[0])


def roots(db: sqlite3.Connection, run: str) -> Iterator[tuple[int | None, Ref]]:
    """Every object that a run names directly, with the checkpoint that is made of it, if one is."""
    rows = db.execute(
        "SELECT kind, key, body FROM records WHERE run = ? UNION ALL SELECT '', '', cursor FROM runs WHERE id = ?",
        (run, run),
    )
    for kind, key, body in rows.fetchall():
        for name, value in fields(body).items():
            # Going back to a checkpoint does not read the changes that led up to it.
            number = key if kind == CheckpointRecord.KIND and name != "foreign" else None
            yield from ((number, ref) for ref in refs(value))


def refs(value: Any) -> Iterator[Ref]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs(item)
