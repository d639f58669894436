"""Reads what a command prints, and keeps both ends of it."""

import os
import selectors
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO

_KEPT = 8_000
"""Bytes kept from each end."""
_LARGEST_PIPE = 1 << 20
_SECONDS_BETWEEN_LOOKS = 0.2


def readable(pipe: "IO[bytes]", seconds: float) -> bool:
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        return bool(selector.select(seconds))


class Output:
    """Reads on between commands too, as a background process would block on a full pipe."""

    def __init__(self, pipe: "IO[bytes]", whole: bool = False) -> None:
        self._pipe = pipe
        self._head_limit = sys.maxsize if whole else _KEPT
        self._lock = threading.Lock()
        self._head = self._tail = b""
        self._size = 0
        self._ended = False
        threading.Thread(target=self._drain, daemon=True).start()

    def take(self) -> str:
        """What was printed since the last call."""
        return self.take_raw().decode(errors="replace")

    def take_raw(self) -> bytes:
        with self._lock:
            self._read()
            head, tail = self._head, self._tail
            missing = self._size - len(head) - len(tail)
            self._head, self._tail, self._size = b"", b"", 0
        gap = f"\n[{missing:,} bytes left out]\n".encode() if missing > 0 else b""
        return head + gap + tail

    def close(self) -> None:
        """A process that still holds the pipe would die of writing to it, so a `cat` reads on for as long."""
        with self._lock:
            self._read()
            self._read()
            if not self._ended:
                self._ended = True
                with suppress(OSError):
                    subprocess.call(
                        ["/bin/sh", "-c", "exec 3<&0; cat <&3 &"],
                        stdin=self._pipe,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        cwd="/",
                        start_new_session=True,
                    )

    def _drain(self) -> None:
        with self._pipe:
            while True:
                readable(self._pipe, _SECONDS_BETWEEN_LOOKS)
                with self._lock:
                    self._read()
                    if self._ended:
                        return

    def _read(self) -> None:
        if not self._ended and readable(self._pipe, 0):
            data = os.read(self._pipe.fileno(), _LARGEST_PIPE)
            room = self._head_limit - len(self._head)
            self._ended = not data
            self._size += len(data)
            self._head += data[:room]
            self._tail = (self._tail + data[room:])[-_KEPT:]
