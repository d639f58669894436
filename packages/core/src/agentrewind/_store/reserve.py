"""Disk space set aside, because on a full disk even opening the catalog to free some needs a little."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SIZE = 4 << 20
_FILE_NAME = "reserve"


def free_bytes(directory: Path) -> int:
    usage = os.statvfs(directory)
    return usage.f_bavail * usage.f_frsize


def set_aside(directory: Path) -> None:
    """Not on a disk so full that the reserve would be what fills it, or that it is on loan."""
    path = directory / _FILE_NAME
    with suppress(OSError):
        if (not path.exists() or path.stat().st_size < SIZE) and free_bytes(directory) >= 2 * SIZE:
            _allocate(path, SIZE)


@contextmanager
def borrowed(directory: Path) -> Iterator[None]:
    path, taken = directory / _FILE_NAME, False
    with suppress(OSError):
        # The name alone does not make it ours: `directory` may be a mistyped --store.
        if (directory / "packs").is_dir() and free_bytes(directory) < SIZE:
            path.unlink()
            taken = True
    try:
        yield
    finally:
        if taken:
            with suppress(OSError):
                _allocate(path, min(SIZE, free_bytes(directory)))


def _allocate(path: Path, size: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        if sys.platform == "linux":
            os.posix_fallocate(file.fileno(), 0, size)
        else:
            file.write(os.urandom(size))
