"""Who is using the files that a rewind is about to replace."""

import fcntl
import os
import re
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agentrewind._sandbox.guest import procfs, sqlite
from agentrewind._sandbox.guest.leases import has_writer
from agentrewind._sandbox.guest.mounts import FUSE_OVERLAY, mounts
from agentrewind._sandbox.guest.read import OPEN_FILE

_IS_LINUX = sys.platform.startswith("linux")
_FLOCK = struct.Struct("hhqqi4x" if _IS_LINUX else "qqihh")
_SET_LOCK_OF_DESCRIPTOR = 37
_SECONDS_FOR_GIT = 1
_FIRST_PID_NAMESPACE = 0xEFFFFFFC
# Each takes a descriptor.
_MOST_CLAIMS = 200
_GIT_SERVER = re.compile(r" (fsmonitor--daemon|cat-file|credential-cache--daemon|daemon)( |$)")
_FLAGS = re.compile(rb"^flags:\s+(\d+)", re.MULTILINE)


class Holder(NamedTuple):
    pid: int
    """0 for one that cannot be seen from here."""
    command: str
    is_logging: bool
    """It only adds to the file's end, so it does not depend on what is in it."""


class Survey(NamedTuple):
    holders: "dict[bytes, list[Holder]]"
    """Whoever has one file of a database has them all."""
    databases: "list[bytes]"
    """Their main files."""
    in_place: "list[bytes]"
    """Files that must keep their inode."""
    mounted: "list[bytes]"
    read_only: "list[bytes]"
    """Those of the mounted files that cannot be written."""


class Holders:
    DEFERRABLE = ("__init__",)

    def __init__(self, root: bytes) -> None:
        self._inside = root.rstrip(b"/") + b"/"
        self._claims: dict[bytes, int] = {}

    def close(self) -> None:
        while self._claims:
            os.close(self._claims.popitem()[1])

    def survey(self, paths: "list[bytes]", claim: bool) -> Survey:
        """With `claim`, each database that is free is locked as SQLite would, until this is closed.

        A connection that waits for that lock has the old inode open, so such a database is written in place.
        """
        databases = sorted({sqlite.main_file(path) for path in paths if self._is_database(path)})
        files = set(paths).union(*map(sqlite.all_files, databases)).difference(self._claims)
        holders = self._holders(files, set(databases))
        for main in databases:
            found = {holder for path in sqlite.all_files(main) for holder in holders.get(path, ())}
            if claim and not found and main not in self._claims:
                found = self._claim(main)
            if found:
                holders.update(dict.fromkeys(sqlite.all_files(main), sorted(found)))
        points = {mount.point for mount in mounts()} if _IS_LINUX else set()
        mounted = [path for path in paths if self._inside + path in points]
        claimed = [path for path, fd in self._claims.items() if os.fstat(fd).st_nlink == 1]
        read_only = [path for path in mounted if not os.access(self._inside + path, os.W_OK)]
        return Survey(holders, databases, claimed + mounted, mounted, read_only)

    def open_paths(self) -> "list[bytes]":
        """What the processes that can be seen have open under the root."""
        found = set()
        for pid in procfs.pids():
            with suppress(OSError), _as_owner_of(pid):
                for fd in os.listdir(f"/proc/{pid}/fd"):
                    with suppress(OSError):
                        found.add(os.readlink(f"/proc/{pid}/fd/{fd}".encode()))
        return [path[len(self._inside) :] for path in found if path.startswith(self._inside)]

    def gits_at_work(self, locks: "list[bytes]", workspace: bytes) -> "list[Holder] | None":
        """Whoever may hold one of git's lock files. None if one has gone, as most do within moments.

        Git closes the file and keeps the lock, as while it waits for an editor. So any git that works here counts.
        """
        # A container may have been given any directory above a lock.
        tops = {self._inside + lock[: slash.start()] for lock in locks for slash in re.finditer(b"/", lock)}
        tops.update((self._inside, workspace))
        deadline = time.monotonic() + _SECONDS_FOR_GIT
        while all(os.path.lexists(self._inside + lock) for lock in locks):
            found = [holder for holders in self._holders(locks, set()).values() for holder in holders]
            found += [_holder(pid) for pid in procfs.pids() if self._is_git_here(pid, tops)]
            found = found or [_holder(0)] * any(map(self._may_be_held_unseen, locks))
            # A git that cannot be seen is most likely done within moments too.
            is_old = time.time() - max(map(self._changed_at, locks)) > _SECONDS_FOR_GIT / 2
            if time.monotonic() > deadline or (is_old and not found):
                return found if all(os.path.lexists(self._inside + lock) for lock in locks) else None
            time.sleep(0.02)
        return None

    def _may_be_held_unseen(self, lock: bytes) -> bool:
        """A container shows only its own processes, and may share all but its own layer of the image with others."""
        if not _IS_LINUX:
            return True
        with suppress(OSError):
            if os.stat("/proc/self/ns/pid").st_ino != _FIRST_PID_NAMESPACE:
                above = (each for each in mounts() if (self._inside + lock).startswith(each.point.rstrip(b"/") + b"/"))
                return any(each.point != b"/" or each.kind not in (b"overlay", FUSE_OVERLAY) for each in above)
        return False

    def _changed_at(self, path: bytes) -> float:
        try:
            return os.lstat(self._inside + path).st_ctime
        except OSError:
            return time.time()

    def _is_git_here(self, pid: int, tops: "set[bytes]") -> bool:
        if procfs.read(pid, "comm") != b"git\n" or _GIT_SERVER.search(procfs.command(pid)):
            return False
        try:
            with _as_owner_of(pid):
                its = _lineage(f"/proc/{pid}/cwd".encode())
            lineages = [_lineage(top) for top in tops if os.path.isdir(top)]
        except OSError as error:
            return isinstance(error, PermissionError)
        return any(ours[0] in its or its[0] in ours for ours in lineages)

    def _is_database(self, path: bytes) -> bool:
        """In a database's first transaction, only the other files have any content."""
        main, start = sqlite.main_file(path), b""
        with suppress(OSError), self._opened(main) as fd:
            start = os.read(fd, len(sqlite.MAGIC))
        return start == sqlite.MAGIC or (main != path and not start)

    def _holders(self, paths: "Iterable[bytes]", databases: "set[bytes]") -> "dict[bytes, list[Holder]]":
        suspects, lockers, certain = {}, {}, set()
        for path in paths:
            with suppress(OSError), self._opened(path) as fd:
                is_open, locker = has_writer(fd), _locker(fd, path in databases)
                if locker is not None:
                    lockers[path] = locker
                if is_open is not False:
                    suspects[path] = os.fstat(fd)
                if is_open:
                    certain.add(path)
        found = _writers(suspects) if suspects else {}
        for path, pid in lockers.items():
            found.setdefault(path, []).append(_holder(pid))
        if certain.difference(found):
            mapped = {pid: set(procfs.mapped_for_writing([pid])) for pid in procfs.pids()}
            for path in certain.difference(found):
                pids = [pid for pid in mapped if self._inside + path in mapped[pid]]
                # A writer that has only just ended is no reason to leave a file.
                with suppress(OSError), self._opened(path) as fd:
                    if has_writer(fd):
                        found[path] = list(map(_holder, pids or [0]))
        return found

    def _claim(self, main: bytes) -> "set[Holder]":
        """Returns whoever was quicker."""
        if not _IS_LINUX or len(self._claims) >= _MOST_CLAIMS:
            return set()
        try:
            fd = os.open(self._inside + main, OPEN_FILE | os.O_RDWR)
        except OSError:
            return set()
        try:
            # A plain POSIX lock would end when this process next reads the file.
            fcntl.fcntl(fd, _SET_LOCK_OF_DESCRIPTOR, _flock(fcntl.F_WRLCK, sqlite.LOCK_START, sqlite.LOCK_LENGTH))
        except OSError as error:
            locker = _locker(fd, True)
            os.close(fd)
            return {_holder(locker or 0)} if isinstance(error, BlockingIOError) else set()
        self._claims[main] = fd
        return set()

    @contextmanager
    def _opened(self, path: bytes) -> "Iterator[int]":
        fd = os.open(self._inside + path, OPEN_FILE)
        try:
            yield fd
        finally:
            os.close(fd)


def _holder(pid: int, is_logging: bool = False) -> Holder:
    return Holder(pid, procfs.command(pid) if pid else "", is_logging)


def _flock(kind: int, start: int, length: int) -> bytes:
    return _FLOCK.pack(*((kind, 0, start, length, 0) if _IS_LINUX else (start, length, 0, kind, 0)))


def _locker(fd: int, is_database: bool) -> "int | None":
    """The pid of whoever has a lock for writing, or any lock of SQLite's. /proc/locks would hide those unseen."""
    questions = [(fcntl.F_RDLCK, 0, 0)] + [(fcntl.F_WRLCK, sqlite.LOCK_START, sqlite.LOCK_LENGTH)] * is_database
    for question in questions:
        with suppress(OSError):
            answer = _FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, _flock(*question)))
            kind, pid = (answer[0], answer[4]) if _IS_LINUX else (answer[3], answer[2])
            if kind != fcntl.F_UNLCK:
                return max(int(pid), 0)
    return None


def _writers(files: "dict[bytes, os.stat_result]") -> "dict[bytes, list[Holder]]":
    inodes: dict[tuple[int, int], list[bytes]] = {}
    for path, stat in files.items():
        inodes.setdefault((stat.st_dev, stat.st_ino), []).append(path)
    names = {os.path.basename(path) for path in files}
    found: dict[bytes, list[Holder]] = {}
    for pid in procfs.pids():
        with suppress(OSError), _as_owner_of(pid):
            for fd in os.listdir(f"/proc/{pid}/fd") if pid != os.getpid() else ():
                link = f"/proc/{pid}/fd/{fd}".encode()
                with suppress(OSError):
                    # By name first, as a stat of some other file may wait for a server that has gone.
                    if os.path.basename(os.readlink(link)) not in names:
                        continue
                    stat, match = os.stat(link), _FLAGS.search(procfs.read(pid, f"fdinfo/{fd}"))
                    flags = int(match.group(1), 8) if match else 0
                    for path in inodes.get((stat.st_dev, stat.st_ino), ()) if flags & os.O_ACCMODE else ():
                        found.setdefault(path, []).append(_holder(pid, fd in ("1", "2") or bool(flags & os.O_APPEND)))
    return found


@contextmanager
def _as_owner_of(pid: int) -> "Iterator[None]":
    """In Docker even root may not look at another user's descriptors, but may become that user."""
    owner, group = os.stat(f"/proc/{pid}"), os.getegid()
    if os.geteuid() or not owner.st_uid:
        yield
        return
    try:
        os.setegid(owner.st_gid)
        os.seteuid(owner.st_uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(group)


def _lineage(directory: bytes) -> "list[tuple[int, int]]":
    """The identities of a directory and those above it, as a container has other paths for them."""
    found: list[tuple[int, int]] = []
    while True:
        stat = os.stat(directory + b"/.." * len(found))
        if found and found[-1] == (stat.st_dev, stat.st_ino):
            return found
        found.append((stat.st_dev, stat.st_ino))
