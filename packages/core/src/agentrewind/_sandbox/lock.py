"""One live run per directory tree, whichever store each run uses.

Each live run keeps a locked file in a fixed per-user directory. The OS drops the lock when the process
dies, so a file that is not locked means nothing.
"""

import fcntl
import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from agentrewind._forks import closed_in_forks
from agentrewind._sandbox.guest.lockfile import LockFile
from agentrewind._sandbox.paths import within

_SECONDS_FOR_A_HELPER_TO_END = 10


class Holder(NamedTuple):
    paths: list[str]
    """The workspace, then any directories of this machine that it has mounted."""
    run: str
    store: str
    """Empty for a helper that is writing. It may outlive its run by a moment."""
    pid: int


class Busy(Exception):
    def __init__(self, holder: Holder) -> None:
        self.holder = holder


def directory() -> Path:
    # Not TMPDIR or XDG_RUNTIME_DIR: two processes with different environments must still meet.
    return Path(os.path.realpath("/tmp"), f"agentrewind-{os.geteuid()}")


class WorkspaceLock:
    def __init__(self, paths: list[str], run: str, store: str) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_A_HELPER_TO_END
        while True:
            with _registry() as registry:
                others = [each for each in _live(registry) if _overlap(paths, each.paths)]
                if not others:
                    self._entry = LockFile(*_entry(paths, run, store))
                    try:
                        closed_in_forks(self._entry.file)
                    except BaseException:
                        self.release()
                        raise
                    return
            runs = [each for each in others if each.store]
            if runs or time.monotonic() > deadline:
                raise Busy((runs or others)[0])
            time.sleep(0.005)

    def release(self) -> None:
        self._entry.close()


def entry_for_helper(workspace: str) -> tuple[str, str]:
    """The arguments of a `LockFile` that makes new runs wait, where a run's own would have them refused."""
    return _entry([workspace], "that was killed during a rewind", "")


def _entry(paths: list[str], run: str, store: str) -> tuple[str, str]:
    return str(directory() / uuid.uuid4().hex), json.dumps(Holder(paths, run, store, os.getpid()))


def _overlap(ours: list[str], theirs: list[str]) -> bool:
    return any(within(one, other) or within(other, one) for one in ours for other in theirs)


def holders() -> list[Holder]:
    if not directory().exists():
        return []
    with _registry() as registry:
        return [holder for holder in _live(registry) if holder.store]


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
