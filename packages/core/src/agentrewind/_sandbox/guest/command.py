"""Runs one command in a fresh bash, with bounds on its time and output."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, NamedTuple

_KEPT = 8_000
"""Bytes kept from each end of the output."""
_SECONDS_FOR_LAST_OUTPUT = 0.2
_SECONDS_BETWEEN_LOOKS = 0.05


class Finished(NamedTuple):
    exit_code: "int | None"
    """None if it ran out of time."""
    output: str


class _Output:
    def __init__(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            for data in iter(lambda: os.read(pipe.fileno(), 1 << 16), b""):
                room = _KEPT - len(self._head)
                self._size += len(data)
                self._head += data[:room]
                self._tail = (self._tail + data[room:])[-_KEPT:]

    def text(self) -> str:
        head, tail = self._head, self._tail
        missing = self._size - len(head) - len(tail)
        gap = f"\n[{missing:,} bytes left out]\n".encode() if missing > 0 else b""
        return (head + gap + tail).decode(errors="replace")


def run_command(
    command: str,
    directory: str,
    timeout: float,
    env: Mapping[str, str] | None = None,
    stop: threading.Event | None = None,
) -> Finished:
    """What the command leaves running in the background goes on, unless it runs out of time or is stopped."""
    try:
        process = subprocess.Popen(
            ["bash", "-c", command],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        return Finished(127, f"The command could not be started: {error}")
    output = _Output()
    # A background child holds the pipe open, and would die of writing to it if nobody read on.
    reader = threading.Thread(target=output.drain, args=[process.stdout], daemon=True)
    reader.start()
    try:
        deadline = time.monotonic() + timeout
        while process.returncode is None and time.monotonic() < deadline and not (stop and stop.is_set()):
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_BETWEEN_LOOKS)
        exit_code = process.returncode
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    reader.join(_SECONDS_FOR_LAST_OUTPUT)
    return Finished(exit_code, output.text())
