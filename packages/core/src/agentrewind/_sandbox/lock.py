"""One live run per directory tree, whichever store each run uses.

Each live run keeps a locked file in a fixed per-user directory. The OS drops the lock when the process
dies, so a file that is not locked means nothing.
"""

import fcntl
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet


class Holder(NamedTuple):
    paths: list[str]
    """The workspace, then any directories of this machine that it has mounted."""
    run: str
    store: str
    pid: int


class Busy(Exception):
    def __init__(self, holder: Holder) -> None:
        self.holder = holder


def directory() -> Path:
    # Not TMPDIR or XDG_RUNTIME_DIR: two processes with different environments must still meet.
    return Path(os.path.realpath("/tmp"), f"agentrewind-{os.geteuid()}")


_held: WeakSet[FileIO] = WeakSet()


def _drop_inherited() -> None:
    for file in list(_held):
        file.close()


# A forked child would otherwise keep the lock after its parent is killed.
os.register_at_fork(after_in_child=_drop_inherited)


class WorkspaceLock:
    def __init__(self, paths: list[str], run: str, store: str) -> None:
        with _registry() as registry:
            for holder in _live(registry):
                if any(_nested(ours, theirs) for ours in paths for theirs in holder.paths):
                    raise Busy(holder)
            self._path = registry / uuid.uuid4().hex
            self._file = FileIO(self._path, "x")
            try:
                _held.add(self._file)
                # Written in full before it is locked, as others read whatever is locked.
                with open(self._file.fileno(), "w", closefd=False) as text:
                    json.dump([paths, run, store, os.getpid()], text)
                fcntl.flock(self._file, fcntl.LOCK_EX)
            except BaseException:
                self.release()
                raise

    def release(self) -> None:
        if not self._file.closed:
            with self._file:
                self._path.unlink(missing_ok=True)


def _nested(one: str, other: str) -> bool:
    return Path(one).is_relative_to(other) or Path(other).is_relative_to(one)


def holders() -> list[Holder]:
    if not directory().exists():
        return []
    with _registry() as registry:
        return list(_live(registry))


@contextmanager
def _registry() -> Iterator[Path]:
    path = directory()
    path.mkdir(mode=0o700, exist_ok=True)
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(fd).st_uid != os.geteuid():
            raise PermissionError(f"{path} belongs to another user")
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield path
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _live(registry: Path) -> Iterator[Holder]:
    for path in registry.iterdir():
        try:
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield Holder(*json.load(file))
                else:
                    path.unlink()
        except FileNotFoundError:
            continue


def is_live(run: str, store: Path) -> bool:
    return any((holder.run, holder.store) == (run, str(store)) for holder in holders())
