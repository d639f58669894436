"""What a container looks like from inside."""

import os
import signal
import time
from collections.abc import Iterable

from agentrewind._sandbox.guest import procfs
from agentrewind._sandbox.guest.mounts import FUSE_OVERLAY, mounts

_REDIRECTS = "/sys/module/overlay/parameters/redirect_dir"


class System:
    DEFERRABLE = ("__init__", "close")

    def mounts(self) -> "dict[bytes, bool]":
        """Each mount point, and whether it is a directory."""
        return {mount.point: os.path.isdir(mount.point) for mount in mounts()}

    def real(self, paths: "Iterable[bytes]") -> "list[bytes]":
        return [os.path.realpath(path) for path in paths]

    def take_over_from(self, earlier: "tuple[int, int] | None") -> "tuple[int, int] | None":
        """End the helper with that pid and start, unless it is this one. Returns this one's."""
        own = procfs.status(os.getpid())
        identity = (os.getpid(), own.start) if own else None
        while earlier and earlier != identity:
            now = procfs.status(earlier[0])
            if not now or now.ended or now.start != earlier[1] or not procfs.send(*earlier, signal.SIGKILL):
                break
            time.sleep(0.005)
        return identity

    def user(self) -> "tuple[int, tuple[int, ...]]":
        return os.geteuid(), (os.getegid(), *os.getgroups())

    def root_device(self) -> int:
        return os.stat("/").st_dev

    def renames_by_copying(self) -> bool:
        """Whether a directory of the image can move only as a copy, so that no old file turns up at a new path."""
        root = [mount for mount in mounts() if mount.point == b"/"][-1]
        if root.kind == b"overlay" and b"redirect_dir=on" not in root.options and os.path.exists(_REDIRECTS):
            with open(_REDIRECTS) as default:
                return b"redirect_dir=" in root.options or default.read().strip() == "N"
        return root.kind == FUSE_OVERLAY

    def close(self) -> None:
        pass
