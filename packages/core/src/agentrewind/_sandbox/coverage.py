"""Which paths of a container or a remote machine a rewind covers."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.rules import SCRATCH, Rule, literal
from agentrewind._sandbox.guest.system import System
from agentrewind._sandbox.paths import within
from agentrewind._text import shown

_KERNELS = ("/proc", "/sys", "/dev")
_DOCKERS = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/sbin/docker-init", "/usr/sbin/docker-init")


def real_paths(system: System, paths: Iterable[str]) -> list[str]:
    return list(map(os.fsdecode, system.real(list(map(os.fsencode, paths)))))


def mount_points(mounts: Mapping[bytes, bool]) -> dict[str, bool]:
    return {os.fsdecode(point): is_directory for point, is_directory in mounts.items()}


class Coverage:
    """`mounts` maps each mount point to whether it is a directory. All paths are real ones."""

    def __init__(self, mounts: Mapping[str, bool], listed: Sequence[str], workdir: str) -> None:
        self._mounts = {"/": True, **mounts}
        self._system = {*_DOCKERS, *_KERNELS}
        for path in listed:
            if any(within(path, top) for top in self._system) or not self._mounts.get(path, True):
                raise RewindError(f"{shown(path)} is the kernel's, Docker's or a mounted file, so it cannot be listed.")
        home = self.mount_of(workdir)
        extra = [home] if home != "/" and not any(within(home, top) for top in _KERNELS) else [workdir]
        self.tops = sorted({*listed, *(path for path in extra if path != "/")})
        self.covered_mounts = set(map(self.mount_of, self.tops))

    def mount_of(self, path: str) -> str:
        return max((mount for mount in self._mounts if within(path, mount)), key=len)

    def uncovered_mounts(self) -> list[str]:
        others = self._mounts.keys() - self.covered_mounts
        return sorted(mount for mount in others if not any(within(mount, top) for top in self._system))

    def rules(self, protected: Iterable[str]) -> list[Rule]:
        """The directories above a covered path are walked, and all else in them is left out."""
        rules: list[Rule] = []
        for mount in sorted(self._mounts.keys() | self._system):
            below = [top for top in self.tops if within(top, mount) and (top != mount or mount in self.covered_mounts)]
            if mount not in below and (mount in self._system or not any(within(mount, top) for top in _KERNELS)):
                rules.append(_all_but(mount, below))
        return [*rules, SCRATCH, *(literal(path[1:]) for path in protected)]


def _all_but(mount: str, tops: Sequence[str]) -> Rule:
    spared = [re.escape(top[1:]) + r"(/|\Z)" for top in tops]
    spared += [re.escape(str(above)[1:]) + r"\Z" for top in tops for above in PurePosixPath(top).parents]
    exceptions = f"(?!{'|'.join(sorted(set(spared)))})" if spared else ""
    inside = "" if mount == "/" else re.escape(mount[1:]) + r"(/|\Z)"
    return [rf"\A{exceptions}{inside}", True, False]
