"""Clears away what a probe left that no checkpoint can hold, as a restore would leave it where it is."""

import errno
import os
import socket
import tempfile
from contextlib import suppress
from stat import S_IRUSR, S_IRWXU, S_ISDIR, S_ISFIFO, S_ISREG, S_ISSOCK


class Strays:
    def __init__(self, root: bytes) -> None:
        self._root = root

    def clear(self, paths: "list[bytes]") -> None:
        """A dead socket or a pipe goes. What cannot be read is made readable, and is then like any other change."""
        for path in paths:
            location = self._root
            with suppress(OSError):
                for name in path.split(b"/"):
                    location = os.path.join(location, name)
                    mode = os.lstat(location).st_mode
                    if S_ISFIFO(mode) or (S_ISSOCK(mode) and _is_dead(location)):
                        os.unlink(location)
                    elif S_ISREG(mode) and not os.access(location, os.R_OK):
                        os.chmod(location, mode | S_IRUSR)
                    elif S_ISDIR(mode) and not os.access(location, os.R_OK | os.X_OK):
                        os.chmod(location, mode | S_IRWXU)
                    elif not S_ISDIR(mode):
                        break

    def close(self) -> None:
        pass


def _is_dead(path: bytes) -> bool:
    """A server notices nothing, as a datagram socket makes no connection."""
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller:
        # An address cannot hold a long path.
        link = os.path.join(directory, "s")
        os.symlink(path, link)
        return caller.connect_ex(link) == errno.ECONNREFUSED
