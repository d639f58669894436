"""Files that carry an OS lock, which must never outlive its use."""

import fcntl
import os
from io import FileIO
from pathlib import Path

from agentrewind._forks import closed_in_forks


def open_lockable(path: str | Path, flags: int) -> FileIO:
    """An object rather than a descriptor, so that one which Ctrl-C made us drop closes itself."""
    return closed_in_forks(FileIO(os.open(path, flags, 0o600)))


def unlock(file: FileIO) -> None:
    if not file.closed:
        # Closing alone would leave the lock with a child that has forked and not yet closed its copy.
        fcntl.flock(file, fcntl.LOCK_UN)
        file.close()
