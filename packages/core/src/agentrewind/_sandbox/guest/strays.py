"""Clears away what a probe left that no checkpoint can hold, as a restore would leave it where it is."""

import os
from contextlib import suppress
from stat import S_IRUSR, S_IRWXU, S_ISDIR, S_ISFIFO, S_ISREG, S_ISSOCK


class Strays:
    def __init__(self, root: bytes) -> None:
        self._root = root

    def clear(self, paths: "list[bytes]") -> None:
        """A socket or a pipe goes. What cannot be read is made readable, and is then like any other change."""
        for path in paths:
            location = self._root
            with suppress(OSError):
                for name in path.split(b"/"):
                    location = os.path.join(location, name)
                    mode = os.lstat(location).st_mode
                    if S_ISSOCK(mode) or S_ISFIFO(mode):
                        os.unlink(location)
                    elif S_ISREG(mode) and not os.access(location, os.R_OK):
                        os.chmod(location, mode | S_IRUSR)
                    elif S_ISDIR(mode) and not os.access(location, os.R_OK | os.X_OK):
                        os.chmod(location, mode | S_IRWXU)
                    elif not S_ISDIR(mode):
                        break

    def close(self) -> None:
        pass
