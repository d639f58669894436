"""Keeps a server running where only single commands can be run, behind two named pipes.

A request is a line: its number, a verb and the verb's arguments. Data is compressed, and is in base64 on a line.
"""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from base64 import b64decode, b64encode
from contextlib import suppress
from itertools import count

UPLOADED, TO_DOWNLOAD = "in", "out"
"""The files in the spool."""
_SECONDS_IDLE = 3_600
"""Nothing says when the other end was killed. If it was not, it starts another relay."""


def start(name: str, spool: str, command: "list[str]") -> None:
    """Prints the directory of the pipes, and goes on in the background. `spool` is a directory to make, or empty."""
    directory = os.path.join("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir(), name)
    os.mkdir(directory, 0o700)
    ends = []
    for pipe in ("requests", "replies"):
        os.mkfifo(f"{directory}/{pipe}", 0o600)
        # Both ways, so that opening does not wait and a pipe outlasts each command that uses it.
        ends.append(os.open(f"{directory}/{pipe}", os.O_RDWR))
    _is_ours(spool)
    os.write(1, os.fsencode(directory))
    if os.fork():
        return
    os.setsid()
    os.chdir("/")
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            _serve(_Relay(server, spool), *ends)
    finally:
        for each in (directory, spool):
            shutil.rmtree(each, ignore_errors=True)


def _serve(relay: "_Relay", requests_fd: int, replies_fd: int) -> None:
    with open(requests_fd, "rb") as requests, open(replies_fd, "wb") as replies:
        for expected in count():
            words = requests.readline().split() if select.select([requests], [], [], _SECONDS_IDLE)[0] else []
            # A provider that repeats a command must not have a call made twice.
            if words[:1] != [b"%d" % expected]:
                return
            replies.write(getattr(relay, words[1].decode())(*words[2:]) + b"\n")
            replies.flush()


def _is_ours(spool: str) -> bool:
    """Makes it if need be, as the agent may have emptied /tmp."""
    with suppress(OSError):
        os.mkdir(spool, 0o700)
    return os.path.lexists(spool) and os.lstat(spool).st_uid == os.geteuid()


class _Relay:
    """Its public methods are the verbs."""

    def __init__(self, server: "subprocess.Popen[bytes]", spool: str) -> None:
        assert server.stdin and server.stdout
        self._spool, self._input, self._output = spool, server.stdin.fileno(), server.stdout.fileno()
        self._packed, self._unsent, self._answer = bytearray(), bytearray(), b""
        self._received = bytearray(server.stdout.readline())
        self._whole = len(self._received)
        """How much of what was received is the server's greeting and whole replies."""
        self._owed = 0
        os.set_blocking(self._input, False)

    def put(self, data: bytes) -> bytes:
        """A piece of the next call's data."""
        self._packed += b64decode(data)
        return b""

    def call(self, replies: bytes, seconds: bytes, most: bytes, may_spool: bytes, data: bytes = b"") -> bytes:
        """Passes the data on, and waits for so many more replies. Gives the size of their text, and `most` of it.

        With no data, that has been uploaded. A text that is too long is left to be downloaded, if it may be.
        """
        has_spool = _is_ours(self._spool)
        if data:
            self.put(data)
        elif not (has_spool and self._take_upload()):
            return b"missing"
        self._unsent += zlib.decompress(self._packed)
        self._owed += int(replies)
        self._packed.clear()
        self._pump(time.monotonic() + float(seconds))
        packed = zlib.compress(self._received[: self._whole], 1)
        del self._received[: self._whole]
        self._whole, self._answer = 0, b64encode(packed)
        is_spooled = len(self._answer) > int(most) and int(may_spool) and has_spool and self._offer(packed)
        return b"%d %s" % (len(self._answer), b"" if is_spooled else self.read(b"0", most))

    def read(self, start: bytes, most: bytes) -> bytes:
        """More of the last call's text."""
        return self._answer[int(start) : int(start) + int(most)]

    def _take_upload(self) -> bool:
        with suppress(OSError), open(f"{self._spool}/{UPLOADED}", "rb") as file:
            os.unlink(file.name)
            self._packed[:] = file.read()
            return True
        return False

    def _offer(self, packed: bytes) -> bool:
        try:
            with open(f"{self._spool}/{TO_DOWNLOAD}", "wb") as file:
                file.write(packed)
        except OSError:
            return False
        return True

    def _pump(self, deadline: float) -> None:
        # It holds the workspace's files, so it stays no longer than it is needed.
        with suppress(OSError):
            os.unlink(f"{self._spool}/{TO_DOWNLOAD}" if self._spool else "")
        while (self._unsent or self._owed > 0) and time.monotonic() < deadline:
            writing = [self._input] if self._unsent else []
            readable, writable, _ = select.select([self._output], writing, [], max(deadline - time.monotonic(), 0))
            if writable:
                with suppress(BlockingIOError):
                    del self._unsent[: os.write(self._input, self._unsent[: 1 << 16])]
            if readable:
                self._take(os.read(self._output, 1 << 16))

    def _take(self, piece: bytes) -> None:
        if not piece:
            raise EOFError
        self._received += piece
        while True:
            # Each reply starts with its length.
            end = self._whole + 8 + int.from_bytes(self._received[self._whole : self._whole + 8], "big")
            if end > len(self._received):
                return
            self._whole, self._owed = end, self._owed - 1


if __name__ == "__main__":
    start(sys.argv[1], sys.argv[2], sys.argv[3:])
