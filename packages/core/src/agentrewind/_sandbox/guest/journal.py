"""The inotify journal: which names were touched since it was last drained.

The kernel queues an event before the writing call returns, so draining at a step boundary is a true barrier.
"""

import errno
import os
import struct
import sys
from collections.abc import Iterable

try:
    import ctypes
except ImportError:  # A minimal Python, such as Debian's python3-minimal.
    ctypes = None  # type: ignore[assignment]

_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_NAME_CHANGED = 0x40 | 0x80 | 0x100 | 0x200  # moved from, moved to, created, deleted
_SELF_GONE = 0x400 | 0x800  # deleted, moved
_UNMOUNTED, _OVERFLOW = 0x2000, 0x4000
_ONLY_REAL_DIRECTORIES = 0x1000000 | 0x2000000
_IS_DIRECTORY = 0x40000000
_MASK = _MODIFY | _ATTRIB | _CLOSE_WRITE | _NAME_CHANGED | _SELF_GONE | _ONLY_REAL_DIRECTORIES
_EVENT = struct.Struct("iIII")

# Only file systems that change through this kernel alone. Network, FUSE and VM shares do not.
LOCAL_FILE_SYSTEMS = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
    0x2FC12FC1: "zfs",
    0xF2F52010: "f2fs",
    0xCA451A4E: "bcachefs",
}


class Unavailable(Exception):
    """The journal cannot be trusted here. Changes are found by stat instead."""


class Touched:
    def __init__(self, paths: "Iterable[bytes]" = (), complete: bool = True) -> None:
        self.paths = set(paths)
        self.written: set[bytes] = set()
        """Files to read again, whatever their stat says."""
        self.replaced: set[bytes] = set()
        """Directories that came or went: anything below them may differ."""
        self.complete = complete


class Journal:
    def __init__(self, trust_root: bool) -> None:
        """A container's root changes only through this kernel, even where it is FUSE."""
        if not sys.platform.startswith("linux") or ctypes is None:
            raise Unavailable("inotify needs Linux and ctypes")
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise Unavailable(f"inotify is not available: {os.strerror(ctypes.get_errno())}")
        self._paths: dict[int, bytes] = {}
        self._watches: dict[bytes, int] = {}
        self._local_devices = {os.stat("/").st_dev} if trust_root else set()

    def close(self) -> None:
        os.close(self._fd)

    def require_local(self, location: bytes, device: int) -> None:
        if device not in self._local_devices:
            statfs = (ctypes.c_ulong * 32)()
            if self._libc.statfs(location, statfs) != 0:
                # Gone or shut since it was seen. Watching it fails too, and says which.
                if ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
                    return
                raise Unavailable("the type of the file system is unknown")
            if statfs[0] & 0xFFFFFFFF not in LOCAL_FILE_SYSTEMS:
                raise Unavailable("the file system may change without an event")
            self._local_devices.add(device)

    def watch(self, path: bytes, location: bytes) -> None:
        """Call before listing the directory, so that no change falls between the two."""
        watch = self._libc.inotify_add_watch(self._fd, location, _MASK)
        if watch < 0:
            code = ctypes.get_errno()
            if code in (errno.ENOSPC, errno.ENOMEM):
                raise Unavailable("fs.inotify.max_user_watches is too low")
            raise OSError(code, os.strerror(code))
        if self._watches.get(path) != watch:
            self.forget(path)
        self._paths[watch] = path
        self._watches[path] = watch

    def forget(self, path: bytes) -> None:
        watch = self._watches.pop(path, -1)
        # A moved directory keeps its watch, which may already serve the new path.
        if self._paths.get(watch) == path:
            del self._paths[watch]
            self._libc.inotify_rm_watch(self._fd, watch)

    def drain(self) -> Touched:
        touched = Touched()
        while True:
            try:
                events = os.read(self._fd, 1 << 16)
            except BlockingIOError:
                return touched
            offset = 0
            while offset < len(events):
                watch, mask, _, length = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + length
                self._note(touched, watch, mask, events[offset - length : offset].rstrip(b"\0"))

    def _note(self, touched: Touched, watch: int, mask: int, name: bytes) -> None:
        directory = self._paths.get(watch)
        if mask & (_OVERFLOW | _UNMOUNTED) or (mask & _SELF_GONE and directory == b""):
            touched.complete = False
        elif directory is not None and name:
            path = directory + b"/" + name if directory else name
            touched.paths.add(path)
            if not mask & _IS_DIRECTORY:
                if mask & (_MODIFY | _CLOSE_WRITE | _NAME_CHANGED):
                    touched.written.add(path)
            elif mask & _NAME_CHANGED:
                touched.replaced.add(path)
