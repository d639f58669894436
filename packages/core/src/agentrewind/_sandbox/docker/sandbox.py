"""A running container's file system, reached through a helper inside it."""

import os
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from typing import Any

from agentrewind._sandbox.channel import Channel
from agentrewind._sandbox.coverage import Coverage, mount_points, real_paths
from agentrewind._sandbox.docker import engine
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.docker.helper import HelperStarter
from agentrewind._sandbox.docker.image import Image, Origin, layers_of
from agentrewind._sandbox.guest.rules import Rule
from agentrewind._sandbox.guest.system import System
from agentrewind._sandbox.paths import within
from agentrewind._sandbox.sandbox import ROOT, Sandbox
from agentrewind._text import shown


class ContainerSandbox(Sandbox):
    def __init__(self, container: Container, named_python: str | None) -> None:
        super().__init__()
        self._named_python = named_python
        self._client = engine.connect()
        try:
            self._survey(container, engine.inspect_running(self._client, container.name_or_id))
        except BaseException:
            self.close()
            raise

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
        super().close()
        self._client.close()

    def _survey(self, container: Container, facts: dict[str, Any]) -> None:
        self._id = facts["Id"]
        self._agents_user = facts["Config"]["User"] if facts["Config"]["User"] not in ("", "root") else ROOT
        if not _has_strong_root(facts["HostConfig"]):
            self._strongest_user = self._agents_user
        self._starter = HelperStarter(self._client, self._id, facts["Image"], self._named_python)
        self.name = f"docker:{self._id[:12]}"
        self.boot = f"{self._id} {facts['State']['StartedAt']}"
        with closing(self.load_as_root(System)) as system:
            real = partial(real_paths, system)
            (self.directory,) = real([container.workdir or facts["Config"]["WorkingDir"] or "/"])
            self._coverage = Coverage(mount_points(system.mounts()), real(container.paths), self.directory)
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
            "local_image": facts["Image"],
            "layers": layers_of(self._client, facts["Image"]),
            "paths": self._coverage.tops,
            "workdir": self.directory,
            "protect": container.protect,
            "mounts": {target: mount["Source"] for target, mount in covered.items()},
        }

    def _connect(self, user: str) -> Channel:
        engine.inspect_running(self._client, self._id)
        return self._starter.start(user)


def _has_strong_root(options: dict[str, Any]) -> bool:
    """With its capabilities dropped, root can do less to the agent's files than the agent can."""
    dropped, added = (
        {name.upper().removeprefix("CAP_") for name in options[key] or ()} for key in ("CapDrop", "CapAdd")
    )
    return (
        bool(options["Privileged"])
        or "ALL" in added
        or all(
            name in added or dropped.isdisjoint({"ALL", name}) for name in ("DAC_OVERRIDE", "CHOWN", "FOWNER", "KILL")
        )
    )
