"""Files that carry an OS lock, which must never outlive its use."""

import fcntl
import os
from io import FileIO
from pathlib import Path
from weakref import WeakSet

_open: WeakSet[FileIO] = WeakSet()


def open_lockable(path: Path, flags: int) -> FileIO:
    """An object rather than a descriptor, so that one which Ctrl-C made us drop closes itself."""
    file = FileIO(os.open(path, flags, 0o600))
    _open.add(file)
    return file


def unlock(file: FileIO) -> None:
    if not file.closed:
        # Closing alone would leave the lock with a child that has forked and not yet closed its copy.
        fcntl.flock(file, fcntl.LOCK_UN)
        file.close()


def _drop_inherited() -> None:
    for file in list(_open):
        file.close()


# A forked child would otherwise keep the locks after its parent is killed.
os.register_at_fork(after_in_child=_drop_inherited)
