"""What a mirror is known to have of a run, so that a push need not ask. It can be rebuilt from the mirror."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from io import FileIO
from pathlib import Path

import msgpack
from blake3 import blake3

from agentrewind._errors import RewindError
from agentrewind._mirror.gaps import holds_lost
from agentrewind._mirror.heads import FORMAT, Head, Key, Kind, Tips, digest
from agentrewind._mirror.packs import Pack
from agentrewind._mirror_address import Address
from agentrewind._store import run_files
from agentrewind._store.locks import open_lockable, unlock
from agentrewind._store.objects import Ref
from agentrewind._store.records import CheckpointRecord
from agentrewind._text import shown

_SECONDS_BETWEEN_TRIES = 0.05
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS position (id INTEGER PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS objects (ref BLOB PRIMARY KEY, waiting INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS records (kind TEXT, key, digest BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS checkpoints (key PRIMARY KEY, is_lost INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS proofs (key BLOB PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS waiting (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, objects INTEGER NOT NULL);
"""


@dataclass
class Position:
    """The newest head that has been seen."""

    number: int = 0
    digest: bytes = b""
    tips: Tips = field(default_factory=dict)
    state: bytes = b""
    """The digest of its state."""
    is_ours: bool = True
    """Whether this copy of the run wrote it, or was pulled from it."""
    offered: bytes = b""
    """The digest of the last head that this copy tried to create. The answer may have been lost."""
    row: int = 0
    """The catalog's records up to this row have been sent."""
    inherited: bytes = b""
    """As the head has it."""
    has_marks: bool = False
    """Whether `row` goes for marks too, which only replicas send."""


def cache_file(store: Path, run: str, address: Address, ending: str) -> Path:
    return run_files.path(store, run, blake3(ascii([address.bucket, address.path]).encode()).hexdigest(8) + ending)


@contextmanager
def open_ledger(
    store: Path, run: str, address: Address, go_on: Callable[[], None] = lambda: None, format: int = FORMAT
) -> Iterator["Ledger"]:
    """One user at a time, so the pushes of one store take turns. `go_on` raises to give up the wait."""
    # Each chain has its own, as an older AgentRewind may still be using that of format 1.
    path = cache_file(store, run, address, ".sqlite" if format == 1 else f"-{format}.sqlite")
    with ExitStack() as stack:
        with _explained(path):
            path.parent.mkdir(mode=0o700, exist_ok=True)
            lock = open_lockable(path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT)
            stack.callback(unlock, lock)
            while not _try_lock(lock):
                go_on()
                time.sleep(_SECONDS_BETWEEN_TRIES)
            try:
                ledger = Ledger(path)
            except (sqlite3.DatabaseError, TypeError, ValueError):
                path.unlink()
                ledger = Ledger(path)
        yield stack.enter_context(closing(ledger))


def _try_lock(lock: FileIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise RewindError(f"Cannot use {shown(path)}: {error}. Check its disk, or delete it: it is a cache.") from error


class Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        if not path.exists():
            path.touch(0o600)
        self._db = sqlite3.connect(path)
        try:
            self._db.executescript(_SCHEMA)
            row = self._db.execute("SELECT body FROM position").fetchone()
            self.position = Position(**msgpack.unpackb(row[0], use_list=False)) if row else Position()
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def has_object(self, ref: Ref) -> bool:
        """If it has a node, it has all below it too."""
        with _explained(self._path):
            return self._db.execute("SELECT 1 FROM objects WHERE ref = ?", (ref,)).fetchone() is not None

    def has_record(self, kind: Kind, key: Key, body: bytes) -> bool:
        with _explained(self._path):
            query = "SELECT 1 FROM records WHERE kind = ? AND key = ? AND digest = ?"
            return self._db.execute(query, (kind, key, digest(body))).fetchone() is not None

    def has_any_version(self, kind: Kind, key: Key) -> bool:
        with _explained(self._path):
            return (
                self._db.execute("SELECT 1 FROM records WHERE kind = ? AND key = ?", (kind, key)).fetchone() is not None
            )

    def lost_checkpoints(self) -> list[int]:
        """Those of which it has no whole version."""
        with _explained(self._path):
            query = "SELECT key FROM checkpoints WHERE is_lost AND typeof(key) = 'integer' ORDER BY key"
            return [key for (key,) in self._db.execute(query)]

    def proof(self, key: bytes) -> bytes | None:
        """What an earlier fetch found out about an object as it checked it."""
        with _explained(self._path):
            row = self._db.execute("SELECT body FROM proofs WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def add_proofs(self, proofs: Iterable[tuple[bytes, bytes]]) -> None:
        with self._writing() as db:
            db.executemany("REPLACE INTO proofs VALUES (?, ?)", proofs)

    def waiting(self) -> list[Pack]:
        """The packs that no head names yet, oldest first."""
        with _explained(self._path):
            return [Pack(*row) for row in self._db.execute("SELECT name, objects FROM waiting ORDER BY id")]

    def add_waiting(self, pack: Pack, refs: Iterable[Ref]) -> None:
        with self._writing() as db:
            number = db.execute("INSERT INTO waiting (name, objects) VALUES (?, ?)", pack).lastrowid
            db.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?)", ((ref, number) for ref in refs))

    def drop_waiting(self, first: Pack) -> None:
        """Later ones go too, as their nodes may name its objects."""
        with self._writing() as db:
            (number,) = db.execute("SELECT min(id) FROM waiting WHERE name = ?", (first.name,)).fetchone()
            db.execute("DELETE FROM objects WHERE waiting IN (SELECT id FROM waiting WHERE id >= ?)", (number,))
            db.execute("DELETE FROM waiting WHERE id >= ?", (number,))

    def advance(self, number: int, head_digest: bytes, head: Head, refs: Iterable[Ref] = ()) -> None:
        """`refs` are the objects of its packs, unless those were waiting."""
        before = self.position
        is_ours = head_digest == before.offered
        with self._writing() as db:
            db.executemany("REPLACE INTO objects VALUES (?, NULL)", ((ref,) for ref in refs))
            db.executemany("DELETE FROM waiting WHERE name = ?", ((pack.name,) for pack in head.packs))
            db.executemany("REPLACE INTO records VALUES (?, ?, ?)", ((*at, digest(body)) for *at, body in head.records))
            lost = ((key, holds_lost(body)) for kind, key, body in head.records if kind == CheckpointRecord.KIND)
            db.executemany("REPLACE INTO checkpoints VALUES (?, ?)", lost)
            row, state = before.row if is_ours else 0, digest(head.state)
            self.position = Position(
                number, head_digest, head.tips, state, is_ours, before.offered, row, head.inherited, before.has_marks
            )

    def note(self, *, offered: bytes | None = None, row: int | None = None, has_marks: bool | None = None) -> None:
        with self._writing():
            self.position.offered = offered or self.position.offered
            self.position.row = row or self.position.row
            if row and has_marks is not None:
                self.position.has_marks = has_marks

    def clear(self) -> None:
        with self._writing() as db:
            for table in ("objects", "records", "checkpoints", "proofs", "waiting"):
                db.execute(f"DELETE FROM {table}")
            self.position = Position()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with _explained(self._path), self._db:
            yield self._db
            self._db.execute("REPLACE INTO position VALUES (0, ?)", (msgpack.packb(vars(self.position)),))
