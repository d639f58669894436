"""A running container's file system, reached through a helper inside it."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import Any, cast

from agentrewind._sandbox.channel import Channel
from agentrewind._sandbox.docker import engine
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.docker.coverage import Coverage, mount_points, real_paths, within
from agentrewind._sandbox.docker.helper import Helper
from agentrewind._sandbox.docker.image import Image, Origin
from agentrewind._sandbox.guest.rules import Rule
from agentrewind._sandbox.guest.system import System
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._text import shown

_ROOT = "0"


class ContainerSandbox(Sandbox):
    def __init__(self, container: Container) -> None:
        super().__init__("/")
        self.is_local = False
        self._channels: dict[str, Channel] = {}
        self._lock = threading.Lock()
        self._client = engine.connect()
        try:
            self._survey(container, engine.inspect_running(self._client, container.name_or_id))
        except BaseException:
            self.close()
            raise

    def load[**P, T](self, kind: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
        return cast(T, self._channel(self._user).load(kind, *args, **options))

    def load_as_root[**P, T](self, kind: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
        return cast(T, self._channel(_ROOT).load(kind, *args, **options))

    def rules(self, protected: Sequence[str]) -> list[Rule]:
        mounted = [
            os.path.join(target, os.path.relpath(path, source))
            for path in protected
            for target, source in self._binds.items()
            if within(path, source)
        ]
        return self._coverage.rules([*self._protect, *mounted])

    def uncovered(self) -> list[str]:
        return [f"{shown(mount)} (a mount that is not in `paths`)" for mount in self._coverage.uncovered_mounts()]

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()
        self._client.close()

    def _survey(self, container: Container, facts: dict[str, Any]) -> None:
        self._id = facts["Id"]
        self._user = facts["Config"]["User"] if facts["Config"]["User"] not in ("", "root") else _ROOT
        self._helper = Helper(self._client, self._id, facts["Image"])
        self.name = f"docker:{self._id[:12]}"
        self.boot = f"{self._id} {facts['State']['StartedAt']}"
        with closing(self.load_as_root(System)) as system:
            real = partial(real_paths, system)
            (self.directory,) = real([container.workdir or facts["Config"]["WorkingDir"] or "/"])
            self._coverage = Coverage(mount_points(system), real(container.paths), self.directory)
            self._protect = [*container.protect, *real(container.protect)]
            targets = real([mount["Destination"] for mount in facts["Mounts"]])
            created = int(datetime.fromisoformat(facts["Created"]).timestamp() * 1e9)
            origin = Origin(self._client, self._id, created, system.root_device(), system.renames_by_copying())
        covered = {t: m for t, m in zip(targets, facts["Mounts"], strict=True) if t in self._coverage.covered_mounts}
        self._binds = {t: os.path.realpath(mount["Source"]) for t, mount in covered.items() if mount["Type"] == "bind"}
        self.host_paths = [
            os.path.normpath(os.path.join(self._binds[mount], os.path.relpath(top, mount)))
            for top in self._coverage.tops
            if (mount := self._coverage.mount_of(top)) in self._binds
        ]
        self.image = Image(self._client, facts["Image"], origin)
        self.settings = {
            "id": self._id,
            "image": facts["Image"],
            "paths": self._coverage.tops,
            "workdir": self.directory,
            "protect": container.protect,
            "mounts": {target: mount["Source"] for target, mount in covered.items()},
        }

    def _channel(self, user: str) -> Channel:
        with self._lock:
            if user not in self._channels or self._channels[user].broken:
                engine.inspect_running(self._client, self._id)
                self._channels[user] = self._helper.start(user)
            return self._channels[user]
