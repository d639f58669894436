"""Reads a path that may have become something else since it was scanned."""

import os
from stat import S_ISREG


def open_file(location: bytes) -> int:
    """Never follows a symlink and never waits on a FIFO."""
    fd = os.open(location, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise FileNotFoundError(location)
    return fd


def read_file(location: bytes, size: int) -> bytes:
    """At most `size` bytes: whatever was appended since the scan belongs to the next one."""
    fd = os.open(location, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        data = os.read(fd, size)
        while len(data) < size and (more := os.read(fd, size - len(data))):
            data += more
        return data
    finally:
        os.close(fd)
