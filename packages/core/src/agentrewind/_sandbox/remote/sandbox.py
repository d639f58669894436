"""Some paths of another machine, reached through a helper on it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext

from agentrewind._errors import RewindError
from agentrewind._sandbox.channel import Channel
from agentrewind._sandbox.coverage import Coverage, mount_points, real_paths
from agentrewind._sandbox.guest.rules import Rule
from agentrewind._sandbox.guest.system import System
from agentrewind._sandbox.paths import within
from agentrewind._sandbox.remote import helper
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.sandbox import ROOT, Sandbox, later
from agentrewind._text import shown

_AGENT = "agent"


class RemoteSandbox(Sandbox):
    is_far = True

    def __init__(self, remote: Remote, named_python: str | None) -> None:
        super().__init__()
        self.name = self.boot = remote.name
        self._remote, self._named_python = remote, named_python
        self.is_hosted = remote.get_id is not None
        self._in_charge: Channel | None = None
        """The helper that is known to be the only one that could be writing."""
        if remote.as_root:
            self._agents_user = _AGENT
        try:
            self._survey()
        except BaseException:
            self.close()
            raise

    def load[**P, T](self, kind: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
        load = super().load if self._remote.as_root else self.load_in_helper
        return load(kind, *args, **options)

    def replacement(self) -> str | None:
        return None if (name := self._remote.name) == self.name else name

    def writing(self) -> AbstractContextManager[object]:
        if self._channel(ROOT) is not self._in_charge:
            super().writing()
            self._in_charge = self._channel(ROOT)
        return nullcontext()

    def rules(self, protected: Sequence[str]) -> list[Rule]:
        here = [path for path in protected if self.host_paths and within(path, self.directory)]
        return self._coverage.rules([*self._protect, *here])

    def uncovered(self) -> list[str]:
        top = "/" if "/" in self._coverage.tops else self.directory
        return [
            f"{shown(mount)} (a mount)"
            for mount in self._coverage.uncovered_mounts()
            if within(mount, top) and not any(within(mount, path) for path in self._protect)
        ]

    def _survey(self) -> None:
        with closing(self.load_as_root(System)) as system:
            own, points = later(system.take_over_from, None), later(system.mounts)
            named = [self._remote.workdir, *self._remote.paths]
            real = real_paths(system, [*named, *self._remote.protect])
            self._last_writer, self._in_charge = own(), self._channel(ROOT)
        paths, mounts = real[: len(named)], mount_points(points())
        self._protect = [*self._remote.protect, *real[len(named) :]]
        self.directory = paths[0]
        if self._remote.is_here and "/" in paths:
            raise RewindError("A rewind of / would revert this whole machine. Name the agent's repository.")
        # A harness that has not asked for / may have its own server's files there.
        if self.directory == "/" and "/" not in paths[1:]:
            raise RewindError("The agent works in /, and only Docker can rewind a whole machine. Name its repository.")
        self._coverage = Coverage(mounts, paths, "/")
        self.host_paths = [self.directory] if self._remote.is_here else []
        self.settings = {"paths": self._coverage.tops, "workdir": self.directory, "remote": True}

    def _connect(self, user: str) -> Channel:
        if self.replacement():
            # Otherwise all that the new one lacks would be saved as deleted.
            raise RewindError("The sandbox has been replaced, and the run's files have yet to be brought there.")
        remote = self._remote if user == _AGENT else self._remote.as_root or self._remote
        return helper.start(remote, self._named_python)
