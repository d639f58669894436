"""One connection to a store directory."""

import errno
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from agentrewind._errors import DamagedStore, NotFound, RewindError
from agentrewind._store import catalog
from agentrewind._store.objects import Objects
from agentrewind._store.packs import Packs, sync_directory, unlock

type StorePath = str | os.PathLike[str] | None


def locate(store: StorePath) -> Path:
    if not (chosen := store or os.environ.get("AGENTREWIND_STORE")):
        import platformdirs

        chosen = platformdirs.user_data_dir("agentrewind")
    return Path(os.path.realpath(os.path.expanduser(chosen)))


class Store:
    """Used by one thread at a time. All access happens inside `using`."""

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.path = path
        self._in_use = False
        with self._explained():
            if not (path / catalog.FILE_NAME).exists():
                if not create:
                    raise NotFound(f"There is no store at {path}. Pass --store or set AGENTREWIND_STORE.")
                self._make_directory()
            with self._locked("gate", fcntl.LOCK_EX):
                self.db = catalog.connect(path)
            if not (path / "packs").exists():
                (path / "packs").mkdir(mode=0o700, exist_ok=True)
                sync_directory(path)
        self.packs = Packs(path / "packs", self.db)
        self.objects = Objects(self.packs, self.db)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def using(self, *, alone: bool = False) -> Iterator[None]:
        """No object is deleted meanwhile, except by a user who is `alone`. Uncommitted objects go at the end."""
        if self._in_use:
            yield
            return
        with self._explained(), ExitStack() as stack:
            # Queuing at the gate keeps a stream of sharers from starving whoever must be alone.
            with self._locked("gate", fcntl.LOCK_EX):
                stack.enter_context(self._locked("objects", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
            try:
                self._in_use = True
                yield
            finally:
                self._in_use = False
                self.discard()

    @contextmanager
    def commit(self, *, durable: bool = False) -> Iterator[None]:
        """Make the pending objects, and what the body writes to the catalog, visible together."""
        sizes = self.packs.sync()
        with catalog.transaction(self.db, durable=durable):
            self.db.executemany("UPDATE packs SET size = ? WHERE id = ?", sizes)
            self.db.executemany(
                "INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?)",
                ((ref, *self.objects.pending[ref]) for ref in sorted(self.objects.pending)),
            )
            yield
        self.discard()

    def discard(self) -> None:
        self.objects.pending.clear()
        self.db.rollback()
        self.packs.release()

    def _make_directory(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        names = os.listdir(self.path)
        if catalog.FILE_NAME in names:
            return
        if "packs" in names:
            raise DamagedStore(
                f"The store {self.path} has lost its {catalog.FILE_NAME}. Put it back, or use another store."
            )
        # The store holds secrets such as .env. A directory that has other uses keeps its mode.
        if not set(names) - {"gate.lock", "lost+found"}:
            self.path.chmod(0o700)

    @contextmanager
    def _locked(self, name: str, mode: int) -> Iterator[None]:
        fd = os.open(self.path / f"{name}.lock", os.O_RDONLY | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, mode)
            yield
        finally:
            unlock(fd)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        full = f"The disk of the store {self.path} is full. Free some space, or run `agentrewind gc`."
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_FULL":
                raise RewindError(full) from error
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise DamagedStore(
                    f"The catalog of the store {self.path} is damaged: {error}. Put back a copy, or use another store."
                ) from error
            raise RewindError(f"Cannot use the store {self.path}: {error}. Check its disk.") from error
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise RewindError(full) from error
            raise RewindError(f"Cannot use the store {self.path}: {error}.") from error
