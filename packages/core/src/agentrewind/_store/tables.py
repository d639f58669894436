"""Reads and writes the catalog's rows about runs. Those of format 1 are upgraded as they are read."""

import json
import os
import sqlite3
import time
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import msgspec

from agentrewind._errors import WrongType
from agentrewind._store import catalog, upgrade
from agentrewind._store.objects import Ref
from agentrewind._store.records import (
    CheckpointRecord,
    EffectRecord,
    MarkRecord,
    Record,
    RequestRecord,
    RewindRecord,
)
from agentrewind._store.state import RunRow, RunSettings, RunState

type Numbered = CheckpointRecord | RewindRecord | EffectRecord

NUMBERED: dict[str, type[Numbered]] = {kind.KIND: kind for kind in (CheckpointRecord, RewindRecord, EffectRecord)}
IMAGE_COPY = "image"


def plain(value: object) -> Any:
    """As dictionaries, lists and scalars."""
    return msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=_as_scalar)


def _as_scalar(value: object) -> object:
    """Such as numpy's floats, and subclasses of str."""
    for kind in (str, int, float):
        if isinstance(value, kind):
            return str.__str__(value) if kind is str else kind(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _checked(value: object) -> Any:
    """Plugins and adapters supply some of the values, and a row that cannot be read back would cost the run."""
    try:
        typed(type(value), fields := plain(value))
    except (TypeError, ValueError) as error:
        raise WrongType(f"A plugin or an adapter gave a value of the wrong type: {error}.") from None
    return fields


def typed[T](kind: type[T], value: Any, format: int = catalog.FORMAT) -> T:
    """The reverse. Raises ValueError if a field is missing or has another type."""
    if format == 1:
        value = plain(upgrade.upgrade(kind, value))
    try:
        return msgspec.convert(value, kind, builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        # Older versions of msgspec do not make it one.
        raise ValueError(str(error)) from None


def pack(value: object) -> bytes:
    return _packed(plain(value))


def _packed(fields: Any) -> bytes:
    return msgpack.packb(fields, unicode_errors="surrogatepass")


def _unpack(body: bytes) -> Any:
    return msgpack.unpackb(body, unicode_errors="surrogatepass")


@contextmanager
def _decoding(what: str = "a record") -> Iterator[None]:
    """SQLite checks the structure of its pages, and not the values in them."""
    try:
        yield
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise sqlite3.DataError(f"{what} cannot be decoded") from error


def runs(db: sqlite3.Connection, where: str = "1", *values: Any) -> list[RunRow]:
    rows = db.execute(f"SELECT * FROM runs WHERE {where} ORDER BY updated", values).fetchall()
    format, found = catalog.format_of(db), []
    for id, name, path, created, updated, settings, state in rows:
        with _decoding(f"the run {name}, which `agentrewind gc` can drop by name,"):
            msgspec.convert((id, name, created, updated), tuple[str, str, float, float])
            found.append(
                RunRow(id, name, os.fsdecode(path), created, updated, *_settings_and_state(settings, state, format))
            )
    return found


def damaged_run(db: sqlite3.Connection, name: str) -> str | None:
    """Its id, if it exists and `runs` cannot read it."""
    try:
        runs(db, "name = ?", name)
    except sqlite3.DataError:
        return str(db.execute("SELECT id FROM runs WHERE name = ?", (name,)).fetchone()[0])
    return None


def _settings_and_state(settings_json: str, state_body: bytes, format: int) -> tuple[RunSettings, RunState]:
    settings, state = json.loads(settings_json), _unpack(state_body)
    if format == 1:
        settings = state = settings | {"cursor": state}
    return typed(RunSettings, settings, format), typed(RunState, state, format)


def _stored_kind(kind: str, format: int) -> str:
    return upgrade.REWIND_KIND if (kind, format) == (RewindRecord.KIND, 1) else kind


def _write(db: sqlite3.Connection, statement: str, *values: Any) -> None:
    assert catalog.format_of(db) == catalog.FORMAT, "the store must be migrated first"
    db.execute(statement, values)


def create_run(db: sqlite3.Connection, name: str, workspace: str) -> None:
    now = time.time()
    values = (uuid.uuid4().hex, name, os.fsencode(workspace), now, now, pack(RunState()))
    _write(db, "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, '{}', ?)", *values)


def insert_run(db: sqlite3.Connection, run: RunRow, updated: float | None = None) -> None:
    values = (run.id, run.name, os.fsencode(run.workspace), run.created, updated or time.time())
    _write(
        db, "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", *values, json.dumps(plain(run.settings)), pack(run.state)
    )


def save_settings(db: sqlite3.Connection, run: str, settings: RunSettings) -> None:
    _write(db, "UPDATE runs SET settings = ? WHERE id = ?", json.dumps(_checked(settings)), run)


def rebind(db: sqlite3.Connection, run: str, workspace: bytes) -> None:
    db.execute("UPDATE runs SET workspace = ? WHERE id = ?", (workspace, run))


def save_state(db: sqlite3.Connection, run: str, state: RunState) -> None:
    _write(db, "UPDATE runs SET state = ?, updated = ? WHERE id = ?", _packed(_checked(state)), time.time(), run)


def save(db: sqlite3.Connection, run: str, record: Record) -> None:
    _write(db, "REPLACE INTO records VALUES (?, ?, ?, ?)", run, record.KIND, record.id, _packed(_checked(record)))


def load_all[R: (CheckpointRecord, RewindRecord, EffectRecord)](
    db: sqlite3.Connection, run: str, kind: type[R]
) -> list[R]:
    query, format = "SELECT body FROM records WHERE run = ? AND kind = ? ORDER BY key", catalog.format_of(db)
    rows = db.execute(query, (run, _stored_kind(kind.KIND, format))).fetchall()
    with _decoding():
        loaded = [typed(kind, _unpack(body), format) for (body,) in rows]
    # They are looked up by position, so a gap would make a rewind go to the wrong one.
    for number, record in enumerate(loaded):
        if record.id != number:
            raise sqlite3.DataError(f"the record of {kind.KIND} {number} is missing")
    return loaded


def load_history(db: sqlite3.Connection, run: RunRow) -> tuple[list[CheckpointRecord], list[RewindRecord]]:
    checkpoints, rewinds = load_all(db, run.id, CheckpointRecord), load_all(db, run.id, RewindRecord)
    named = [run.state.head, *(number for each in rewinds for number in (each.saved, each.target))]
    links = [*((each.parent, each.id) for each in checkpoints), *((number, len(checkpoints)) for number in named)]
    if any(number is not None and not 0 <= number < limit for number, limit in links):
        raise sqlite3.DataError(f"the run {run.name} names a checkpoint that it lacks")
    return checkpoints, rewinds


def load[R: Record](db: sqlite3.Connection, run: str, kind: type[R], key: int | str) -> R | None:
    query, format = "SELECT body FROM records WHERE run = ? AND kind = ? AND key = ?", catalog.format_of(db)
    row = db.execute(query, (run, _stored_kind(kind.KIND, format), key)).fetchone()
    with _decoding():
        return typed(kind, _unpack(row[0]), format) if row else None


def load_mark(db: sqlite3.Connection, run: str, key: str) -> MarkRecord | None:
    return load(db, run, MarkRecord, key)


def load_marks(db: sqlite3.Connection, run: str) -> list[MarkRecord]:
    rows = db.execute("SELECT body FROM records WHERE run = ? AND kind = ?", (run, MarkRecord.KIND)).fetchall()
    with _decoding():
        return [typed(MarkRecord, _unpack(body)) for (body,) in rows]


def require_readable(db: sqlite3.Connection, known: Container[int] = ()) -> list[Ref]:
    """Of a catalog of today's format. Skips the records whose hashes are `known`, and gives what the rest name."""
    kinds: dict[str, type[Record]] = {**NUMBERED, MarkRecord.KIND: MarkRecord, RequestRecord.KIND: RequestRecord}
    numbered = ", ".join(f"'{kind}'" for kind in NUMBERED)
    gaps = f"SELECT kind FROM records WHERE kind IN ({numbered}) GROUP BY run, kind HAVING count(*) != max(key) + 1"
    for (kind,) in db.execute(gaps).fetchall():
        raise sqlite3.DataError(f"the record of a {kind} is missing")
    named: list[Ref] = []
    for run in runs(db):
        if run.state.head is not None and run.state.head >= count(db, run.id, CheckpointRecord):
            raise sqlite3.DataError(f"the run {run.name} names a checkpoint that it lacks")
        named += refs(plain(run.state))
    with _decoding():
        for kind, key, body in db.execute("SELECT kind, key, body FROM records").fetchall():
            if hash((kind, key, body)) not in known and kind != IMAGE_COPY:
                typed(kinds[kind], values := _unpack(body))
                named += refs(values)
    return named


def last_row(db: sqlite3.Connection) -> int:
    return db.execute("SELECT max(rowid) FROM records").fetchone()[0] or 0


def runs_written_after(db: sqlite3.Connection, row: int) -> list[tuple[str, str]]:
    """Their ids and names."""
    return db.execute(
        "SELECT id, name FROM runs WHERE id IN (SELECT run FROM records WHERE rowid > ?)", (row,)
    ).fetchall()


def fields(body: bytes) -> dict[str, Any]:
    with _decoding():
        return dict(_unpack(body))


def last_number(db: sqlite3.Connection, run: str, kind: str) -> int | None:
    query = "SELECT max(key) FROM records WHERE run = ? AND kind = ?"
    last: int | None = db.execute(query, (run, _stored_kind(kind, catalog.format_of(db)))).fetchone()[0]
    return last


def written_after(db: sqlite3.Connection, run: str, row: int, *also: str) -> list[tuple[int, Any, Any, bytes]]:
    """The row, kind, key and body of numbered records and image copies. Saving one again moves it past all others."""
    format = catalog.format_of(db)
    kinds = {_stored_kind(kind, format): kind for kind in (*NUMBERED, IMAGE_COPY, *also)}
    # The plus keeps SQLite from walking the index of all the run's records.
    query = f"SELECT rowid, kind, key, body FROM records WHERE {'+run' if row else 'run'} = ? AND rowid > ?"
    query += f" AND kind IN ({','.join('?' * len(kinds))}) ORDER BY rowid"
    rows = db.execute(query, (run, row, *kinds)).fetchall()
    return [
        (number, kinds[kind], key, _upgraded(kinds[kind], body) if format == 1 else body)
        for number, kind, key, body in rows
    ]


def _upgraded(kind: str, body: bytes) -> bytes:
    with _decoding():
        return pack(typed(NUMBERED[kind], _unpack(body), 1)) if kind in NUMBERED else body


def rewrite_format_1(db: sqlite3.Connection) -> list[str]:
    """Returns the runs with a row that cannot be read. That is emptied, so that it cannot pass for format 2."""
    catalog.alter_format_1(db)
    db.execute("UPDATE records SET kind = ? WHERE kind = ?", (RewindRecord.KIND, upgrade.REWIND_KIND))
    damaged = set()
    # As bytes, because text that is damaged would fail the whole query.
    for run, name, settings, state in db.execute("SELECT id, name, CAST(settings AS BLOB), state FROM runs").fetchall():
        try:
            with _decoding():
                settings, state = _settings_and_state(settings, state, 1)
                columns = json.dumps(plain(settings)), pack(state)
        except sqlite3.DataError:
            damaged.add(name)
            columns = "", b""
        db.execute("UPDATE runs SET settings = ?, state = ? WHERE id = ?", (*columns, run))
        for row, kind, body in db.execute("SELECT rowid, kind, body FROM records WHERE run = ?", (run,)).fetchall():
            try:
                upgraded = _upgraded(kind, body)
            except sqlite3.DataError:
                damaged.add(name)
                upgraded = b""
            if upgraded != body:
                db.execute("UPDATE records SET body = ? WHERE rowid = ?", (upgraded, row))
    return sorted(damaged)


def load_image_copies(db: sqlite3.Connection, run: str) -> dict[bytes, Ref]:
    """The files that were fetched from the run's container image, by path."""
    rows = db.execute("SELECT key, body FROM records WHERE run = ? AND kind = ?", (run, IMAGE_COPY)).fetchall()
    with _decoding():
        return {path: _unpack(body)["content"] for path, body in rows}


def save_image_copies(db: sqlite3.Connection, run: str, copies: dict[bytes, Ref]) -> None:
    rows = [(run, IMAGE_COPY, path, msgpack.packb({"content": ref})) for path, ref in copies.items()]
    db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", rows)


def delete_image_copies(db: sqlite3.Connection, run: str, paths: list[bytes]) -> None:
    db.executemany("DELETE FROM records WHERE run = ? AND kind = ? AND key = ?", [(run, IMAGE_COPY, p) for p in paths])


def delete_scans(db: sqlite3.Connection) -> None:
    """A cached scan vouches for everything below its tree, so none may outlast the loss of an object."""
    db.execute("DELETE FROM scans")


def requests(db: sqlite3.Connection, run: str) -> list[RequestRecord]:
    """Oldest first."""
    query = "SELECT body FROM records WHERE run = ? AND kind = ? ORDER BY rowid"
    rows = db.execute(query, (run, RequestRecord.KIND)).fetchall()
    with _decoding():
        return [typed(RequestRecord, _unpack(body)) for (body,) in rows]


def delete(db: sqlite3.Connection, run: str, record: Record) -> bool:
    query = "DELETE FROM records WHERE run = ? AND kind = ? AND key = ?"
    return db.execute(query, (run, record.KIND, record.id)).rowcount > 0


def copy_records(db: sqlite3.Connection, run: str, to: str) -> None:
    _write(db, "INSERT INTO records SELECT ?, kind, key, body FROM records WHERE run = ? ORDER BY rowid", to, run)


def delete_run(db: sqlite3.Connection, run: str) -> None:
    db.execute("DELETE FROM runs WHERE id = ?", (run,))


def count(db: sqlite3.Connection, run: str, kind: type[Record]) -> int:
    query = "SELECT count(*) FROM records WHERE run = ? AND kind = ?"
    return int(db.execute(query, (run, _stored_kind(kind.KIND, catalog.format_of(db)))).fetchone()[0])


def roots(db: sqlite3.Connection, run: str) -> Iterator[tuple[int | None, Ref]]:
    """Every object that a run names directly, with the checkpoint that is made of it, if one is."""
    state = "cursor" if catalog.format_of(db) == 1 else "state"
    rows = db.execute(
        f"SELECT kind, key, body FROM records WHERE run = ? UNION ALL SELECT '', '', {state} FROM runs WHERE id = ?",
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
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs(item)
