"""A file that says who holds it, and is locked for as long as they live."""

import fcntl
import os
from contextlib import suppress


class LockFile:
    def __init__(self, path: str, text: str) -> None:
        self._path = path
        while True:
            self.file = open(path, "wb", buffering=0)  # noqa: SIM115
            try:
                # Written in full before it is locked, as others read whatever is locked.
                with open(self.file.fileno(), "w", closefd=False) as buffered:
                    buffered.write(text)
                fcntl.flock(self.file, fcntl.LOCK_EX)
                # They also delete whatever is not, so it may be gone by now.
                if os.fstat(self.file.fileno()).st_nlink:
                    return
            except BaseException:
                self.close()
                raise
            self.file.close()

    def close(self) -> None:
        if not self.file.closed:
            with self.file, suppress(FileNotFoundError):
                os.unlink(self._path)
