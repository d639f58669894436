"""Finds a Python in a container, and starts the `guest` package on it."""

import socket
import struct
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from agentrewind._errors import RewindError
from agentrewind._sandbox.channel import BOOTSTRAP, LIST_PYTHONS, Channel, SandboxLost
from agentrewind._sandbox.docker.engine import Client, explained
from agentrewind._sandbox.docker.image import scratch_container
from agentrewind._sandbox.guest.system import System
from agentrewind._text import clip

_FRAME = struct.Struct(">BxxxL")
_STDOUT = 1


class _Exec:
    """The standard streams of a program in a container."""

    def __init__(self, client: Client, container: str, command: Sequence[str], **options: object) -> None:
        # From /, because the agent may have deleted the working directory.
        created = client.exec_create(container, list(command), stdin=True, workdir="/", **options)
        self._stream = client.exec_start(created, socket=True)
        self._socket = getattr(self._stream, "_sock", self._stream)
        self._socket.settimeout(None)
        # What came with the response's headers is already in the response's buffer.
        self._reader = getattr(getattr(self._stream, "_response", None), "raw", None)._fp.fp  # type: ignore[union-attr]
        self._output = bytearray()
        self.errors = b""

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        while len(self._output) < size:
            if not self._read_frame():
                raise EOFError(clip((self.errors or self._output).decode(errors="replace"), 300))
        data = bytes(self._output[:size])
        del self._output[:size]
        return data

    def all_output(self) -> bytes:
        while self._read_frame():
            pass
        return bytes(self._output)

    def close(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._socket.close()

    def _read_frame(self) -> bool:
        if len(head := self._reader.read(_FRAME.size)) < _FRAME.size:
            return False
        stream, size = _FRAME.unpack(head)
        if stream == _STDOUT:
            self._output += self._reader.read(size)
        else:
            self.errors = (self.errors + self._reader.read(size))[-2_000:]
        return True


class HelperStarter:
    """Nothing is installed. The code goes in through standard input, and ends with the connection."""

    def __init__(self, client: Client, container: str, image: str) -> None:
        self._client, self._container, self._image = client, container, image
        self._python = "python3"

    def start(self, user: str) -> Channel:
        with explained("Cannot run a program in the container"):
            if channel := self._find(self._container, user) or self._borrow(user):
                return channel
        raise RewindError(
            "The container has no Python 3.6 or later, which AgentRewind needs inside it. Add python3 to its image."
        )

    def _find(self, container: str, user: str) -> Channel | None:
        for python in self._candidates(container):
            if channel := self._try(container, [python, "-I"], user=user):
                self._python = python
                return channel
        return None

    def _candidates(self, container: str) -> Iterator[str]:
        yield self._python
        with closing(_Exec(self._client, container, ["sh", "-c", LIST_PYTHONS], user="0")) as search:
            found = search.all_output().decode(errors="replace").splitlines()
        yield from dict.fromkeys(["/usr/bin/python3", *(line for line in found if line.startswith("/"))])

    def _borrow(self, user: str) -> Channel | None:
        """The agent has removed or broken the interpreter, so bring in the image's for as long as it takes to load."""
        directory = f"/tmp/.agentrewind-{uuid.uuid4().hex[:8]}"
        host_config = self._client.create_host_config(auto_remove=True)
        with scratch_container(self._client, self._image, stdin_open=True, host_config=host_config) as twin:
            with suppress(RewindError), explained("The image has no shell"):
                self._client.start(twin)
            if not self._client.inspect_container(twin)["State"]["Running"] or not (source := self._find(twin, "0")):
                return None
            with closing(source):
                archive, command, home = source.load(System).pack_interpreter(directory)
        self._client.put_archive(self._container, "/", archive)
        return self._try(self._container, [*command, "-s"], directory, user=user, environment={"PYTHONHOME": home})

    def _try(self, container: str, python: list[str], borrowed: str = "", **options: object) -> Channel | None:
        pipe = _Exec(self._client, container, [*python, "-S", "-B", "-c", BOOTSTRAP], **options)
        with suppress(SandboxLost):
            return Channel(pipe, borrowed)
        return None
