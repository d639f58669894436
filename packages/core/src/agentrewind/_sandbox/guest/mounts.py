"""The table of mounts, on Linux."""

import os
import re
from typing import NamedTuple

FUSE_OVERLAY = b"fuse.fuse-overlayfs"


class Mount(NamedTuple):
    point: bytes
    device: int
    kind: bytes
    options: bytes


def mounts() -> "list[Mount]":
    """One that covers another comes after it."""
    with open("/proc/self/mountinfo", "rb") as table:
        return [_parse(line) for line in table]


def _parse(line: bytes) -> Mount:
    mount, file_system = (half.split(b" ") for half in line.rstrip(b"\n").split(b" - ", 1))
    point = re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match.group(1), 8)]), mount[4])
    return Mount(point, os.makedev(*map(int, mount[2].split(b":"))), file_system[0], file_system[-1])
