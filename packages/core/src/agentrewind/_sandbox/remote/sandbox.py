"""Some paths of another machine, reached through a helper on it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import cast

from agentrewind._errors import RewindError
from agentrewind._sandbox.channel import READY, Channel
from agentrewind._sandbox.docker.coverage import Coverage, mount_points, real_paths, within
from agentrewind._sandbox.guest.rules import Rule
from agentrewind._sandbox.guest.system import System
from agentrewind._sandbox.remote.pipe import CommandPipe
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.sandbox import Sandbox, SandboxLost
from agentrewind._text import shown


class RemoteSandbox(Sandbox):
    def __init__(self, remote: Remote) -> None:
        super().__init__("/")
        self.is_local = False
        self.name = self.boot = remote.name
        self._remote = remote
        self._channel: Channel | None = None
        self._lock = threading.Lock()
        try:
            self._survey()
        except BaseException:
            self.close()
            raise

    def load[**P, T](self, kind: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
        try:
            return cast(T, self._connected().load(kind, *args, **options))
        except SandboxLost:
            # Only a call shows that the helper has gone.
            return cast(T, self._connected().load(kind, *args, **options))

    load_as_root = load

    def rules(self, protected: Sequence[str]) -> list[Rule]:
        return self._coverage.rules(path for path in protected if self.host_paths and within(path, self.directory))

    def uncovered(self) -> list[str]:
        inside = [mount for mount in self._coverage.uncovered_mounts() if within(mount, self.directory)]
        return [f"{shown(mount)} (a mount)" for mount in inside]

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def _survey(self) -> None:
        with closing(self.load(System)) as system:
            paths, mounts = real_paths(system, [self._remote.workdir, *self._remote.paths]), mount_points(system)
        self.directory = paths[0]
        if self.directory == "/":
            raise RewindError("The agent works in /, and only Docker can rewind a whole machine. Name its repository.")
        self._coverage = Coverage(mounts, paths, "/")
        self.host_paths = [self.directory] if self._remote.is_here else []
        self.settings = {"paths": self._coverage.tops, "workdir": self.directory, "remote": True}

    def _connected(self) -> Channel:
        with self._lock:
            if not self._channel or self._channel.broken:
                pipe = CommandPipe(self._remote.execute)
                try:
                    pipe.receive(len(READY))
                    self._channel = Channel(pipe)
                except EOFError as error:
                    pipe.close()
                    raise RewindError(f"Cannot start AgentRewind's helper in the sandbox. {error}".strip()) from error
            return self._channel
