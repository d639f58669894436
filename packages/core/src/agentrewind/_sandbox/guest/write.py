"""Changes files under a root, and never anything that a link leads to."""

import errno
import glob
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from stat import S_IMODE, S_IRWXU, S_ISDIR
from typing import IO, Any, NamedTuple, Optional

from agentrewind._sandbox.guest import attributes, disk, libc
from agentrewind._sandbox.guest.journal import LOCAL_FILE_SYSTEMS
from agentrewind._sandbox.guest.read import OPEN_FILE

TEMPORARY = b".agentrewind-restoring"
"""One fixed name, so that finishing an interrupted restore finds what it left."""

_OPEN_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_TO_SYNC_SINGLY = 64


class Metadata(NamedTuple):
    mode: int
    uid: int
    gid: int
    mtime: Optional[int]
    """None leaves it as writing made it."""
    attributes: bytes = b""


class Identity(NamedTuple):
    """What tells a file from one that replaces it."""

    inode: "tuple[int, int, int]"
    size: int
    mtime: int


class Site(NamedTuple):
    """What a plan must know of the place where it will be carried out."""

    now: int
    obstacles: "dict[bytes, str]"
    """The directories in which names cannot be changed, and why."""
    mount_points: "list[bytes]"
    free_bytes: int


def is_hole(chunk: bytes) -> bool:
    """Seeking over long runs of zeros keeps a sparse file from filling the disk."""
    return len(chunk) >= 1 << 16 and chunk[0] == 0 and chunk.count(0) == len(chunk)


class Writer:
    """Content is written beside its path and renamed over it, which spares other names of the old inode."""

    DEFERRABLE = ("__init__", "close")

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._open: tuple[bytes, int] | None = None
        self._refused: dict[bytes, list[bytes]] = {}

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened:
            os.close(opened[1])

    def perform(self, calls: "list[tuple[str, tuple[Any, ...]]]", chunks: "Iterable[bytes]" = ()) -> "list[object]":
        """Call methods by name until one fails, and return their results. The last of those is then the error.

        An argument that is None stands for `chunks`, of a file that is too large to be sent with its call.
        """
        results: list[object] = []
        for method, arguments in calls:
            try:
                results.append(getattr(self, method)(*(chunks if each is None else each for each in arguments)))
            except OSError as error:
                return [*results, error]
        return results

    def unlock(self, path: bytes) -> None:
        """Make a directory writable until its metadata is set, and clear it of an earlier temporary file."""
        fd = self._directory(path)
        if not os.access(".", os.W_OK | os.X_OK, dir_fd=fd, effective_ids=True):
            os.fchmod(fd, S_IMODE(os.fstat(fd).st_mode) | S_IRWXU)
        with suppress(FileNotFoundError):
            os.unlink(TEMPORARY, dir_fd=fd)

    def remove(self, path: bytes, is_directory: bool) -> None:
        with suppress(FileNotFoundError):
            fd, name = self._parent(path)
            (os.rmdir if is_directory else os.unlink)(name, dir_fd=fd)

    def make_directory(self, path: bytes) -> None:
        if not path:
            os.makedirs(os.path.dirname(self._root), exist_ok=True)
        fd, name = self._parent(path)
        with suppress(FileExistsError):
            os.mkdir(name, S_IRWXU, dir_fd=fd)

    def write_file(self, path: bytes, chunks: "Iterable[bytes]", metadata: Metadata) -> None:
        def create(directory: int) -> None:
            with _staged(directory, chunks) as file:
                self._apply(path, file.fileno(), metadata)

        self._replace(path, create)

    def overwrite_file(self, path: bytes, chunks: "Iterable[bytes]", metadata: Metadata) -> None:
        """Keeps the inode. All of the content arrives first, so that a lost connection leaves the file whole."""
        directory, name = self._parent(path)
        try:
            with _staged(directory, chunks) as staged:
                staged.seek(0)
                with open(os.open(name, OPEN_FILE | os.O_WRONLY, dir_fd=directory), "wb") as file:
                    shutil.copyfileobj(staged, file)
                    file.truncate()
                    file.flush()
                    self._apply_if_ours(path, file.fileno(), metadata)
        finally:
            with suppress(OSError):
                os.unlink(TEMPORARY, dir_fd=directory)

    def set_time(self, path: bytes, mtime: int) -> None:
        """Spares a file with another name, which may be outside."""
        with suppress(FileNotFoundError, PermissionError):
            fd, name = self._parent(path)
            stat = os.lstat(name, dir_fd=fd)
            if stat.st_nlink == 1:
                os.utime(name, ns=(stat.st_atime_ns, mtime), dir_fd=fd, follow_symlinks=False)

    def write_symlink(self, path: bytes, target: bytes, metadata: Metadata) -> None:
        def create(fd: int) -> None:
            os.symlink(target, TEMPORARY, dir_fd=fd)
            with suppress(PermissionError):
                os.chown(TEMPORARY, metadata.uid, metadata.gid, dir_fd=fd, follow_symlinks=False)
            if metadata.mtime is not None:
                os.utime(TEMPORARY, ns=(metadata.mtime, metadata.mtime), dir_fd=fd, follow_symlinks=False)

        self._replace(path, create)

    def link(self, path: bytes, source: bytes) -> bool:
        """Returns False if the system allows no such link, as to another user's file."""
        directory, source_name = _split(source)
        source_fd = os.dup(self._directory(directory))

        def create(fd: int) -> None:
            os.link(source_name, TEMPORARY, src_dir_fd=source_fd, dst_dir_fd=fd, follow_symlinks=False)

        try:
            # Renaming one name of an inode over another does nothing, and would leave the temporary one.
            if not self._has_inode(path, os.lstat(source_name, dir_fd=source_fd)):
                self._replace(path, create)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EXDEV):
                raise
            return False
        finally:
            os.close(source_fd)
        return True

    def set_directory(self, path: bytes, metadata: Metadata) -> None:
        self._apply_if_ours(path, self._directory(path), metadata)

    def finish(self, written: "list[bytes]") -> "dict[bytes, list[bytes]]":
        """Wait until these have reached the disk. Returns the attributes that could not be set, by path."""
        library, synced, asked = libc.load(), set(), set()
        for path in written:
            location = os.path.join(self._root, path)
            try:
                device = os.lstat(location).st_dev
                fd = os.open(location, OPEN_FILE) if device not in synced else None
            except OSError:
                continue  # A symlink, or a file that its owner may not read. Its directory is synced.
            if fd is None:
                continue
            try:
                is_bulk = library is not None and len(written) > _MOST_TO_SYNC_SINGLY and device not in asked
                asked.add(device)
                if is_bulk and libc.file_system_type(library, location) in LOCAL_FILE_SYSTEMS:
                    if library.syncfs(fd):
                        raise OSError(libc.last_error(), os.strerror(libc.last_error()))
                    synced.add(device)
                else:
                    disk.sync(fd)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EROFS, errno.ENOTSUP):
                    raise OSError(error.errno, error.strerror, path) from None
            finally:
                os.close(fd)
        return self._refused

    def now(self) -> int:
        return int(time.time() * 1e9)

    def times(self, directory: bytes, patterns: "list[bytes]") -> "dict[bytes, int]":
        """Of the paths that the first pattern with a match names in a directory. They may be outside the root."""
        start, found = glob.escape(os.path.join(self._root, directory)), {}
        for pattern in patterns:
            with suppress(ValueError):
                for path in glob.iglob(os.path.join(start, pattern)):
                    with suppress(OSError):
                        found[os.path.relpath(path, self._root)] = os.stat(path).st_mtime_ns
            if found:
                break
        return found

    def identities(self, paths: "list[bytes]") -> "list[Identity | None]":
        """None for a path that is absent or cannot be seen."""
        found: list[Identity | None] = []
        for path in paths:
            try:
                fd, name = self._parent(path)
                stat = os.lstat(name, dir_fd=fd)
                found.append(Identity((stat.st_dev, stat.st_ino, stat.st_mode), stat.st_size, stat.st_mtime_ns))
            except OSError:
                found.append(None)
        return found

    def site(self, changing: "list[bytes]", going: "list[bytes]") -> Site:
        """Of the directories in which names will change, and those that will go."""
        mount_points = [path for path in going if os.path.ismount(os.path.join(self._root, path))]
        return Site(self.now(), self._obstacles(changing), mount_points, self._free_bytes())

    def _obstacles(self, directories: "list[bytes]") -> "dict[bytes, str]":
        found = {}
        for path in directories:
            location = os.path.join(self._root, path)
            if os.statvfs(location).f_flag & os.ST_RDONLY:
                found[path] = "is on a read-only file system"
            elif os.stat(location).st_uid != os.geteuid() and not os.access(location, os.W_OK, effective_ids=True):
                found[path] = "belongs to another user and is not writable"
        return found

    def _free_bytes(self) -> int:
        location = self._root
        while not os.path.isdir(location):
            location = os.path.dirname(location)
        usage = os.statvfs(location)
        return (usage.f_bfree if os.geteuid() == 0 else usage.f_bavail) * usage.f_frsize

    def _apply(self, path: bytes, fd: int, metadata: Metadata) -> None:
        """Only what differs, as the directories above a volume may be read-only."""
        stat, mode = os.fstat(fd), metadata.mode
        # The owner goes first, because changing it clears the set-id bits and capabilities.
        if (stat.st_uid, stat.st_gid) != (metadata.uid, metadata.gid):
            with suppress(PermissionError):
                os.fchown(fd, metadata.uid, metadata.gid)
        refused = attributes.write(fd, metadata.attributes)
        if refused:
            self._refused[path] = refused
        if attributes.ACL in refused:
            mode = attributes.mode_without_acl(mode, attributes.unpack(metadata.attributes)[attributes.ACL])
        if not S_ISDIR(stat.st_mode) or S_IMODE(os.fstat(fd).st_mode) != mode:
            os.fchmod(fd, mode)
        if metadata.mtime is not None and metadata.mtime != stat.st_mtime_ns:
            os.utime(fd, ns=(stat.st_atime_ns, metadata.mtime))

    def _apply_if_ours(self, path: bytes, fd: int, metadata: Metadata) -> None:
        try:
            self._apply(path, fd, metadata)
        except OSError as error:
            # What is someone else's, such as a mount point or a read-only directory above it, cannot be stamped.
            is_refused = error.errno in (errno.EPERM, errno.EACCES, errno.EROFS)
            if not is_refused or S_IMODE(os.fstat(fd).st_mode) != metadata.mode:
                raise

    def _replace(self, path: bytes, create: "Callable[[int], None]") -> None:
        directory, name = _split(path)
        fd = self._directory(directory)
        try:
            create(fd)
            os.rename(TEMPORARY, name, src_dir_fd=fd, dst_dir_fd=fd)
        except BaseException:
            with suppress(OSError):
                os.unlink(TEMPORARY, dir_fd=fd)
            raise

    def _has_inode(self, path: bytes, stat: os.stat_result) -> bool:
        fd, name = self._parent(path)
        try:
            return os.path.samestat(os.lstat(name, dir_fd=fd), stat)
        except FileNotFoundError:
            return False

    def _parent(self, path: bytes) -> "tuple[int | None, bytes]":
        if not path:
            return None, self._root
        directory, name = _split(path)
        return self._directory(directory), name

    def _directory(self, path: bytes) -> int:
        """Open a directory one name at a time, so that no symlink is followed."""
        if self._open is None or self._open[0] != path:
            self.close()
            names = _names(path) if path else []
            fd = os.open(self._root, _OPEN_DIRECTORY)
            for name in names:
                try:
                    child = os.open(name, _OPEN_DIRECTORY, dir_fd=fd)
                finally:
                    os.close(fd)
                fd = child
            self._open = (path, fd)
        return self._open[1]


def _names(path: bytes) -> "list[bytes]":
    """A tree may have come from another machine."""
    names = path.split(b"/")
    if not {b"", b".", b".."}.isdisjoint(names):
        raise OSError(errno.EINVAL, "The path does not stay under its root", path)
    return names


def _split(path: bytes) -> "tuple[bytes, bytes]":
    names = _names(path)
    return b"/".join(names[:-1]), names[-1]


@contextmanager
def _staged(directory: "int | None", chunks: "Iterable[bytes]") -> "Iterator[IO[bytes]]":
    with open(os.open(TEMPORARY, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory), "r+b") as file:
        ends_in_hole = False
        for chunk in chunks:
            ends_in_hole = is_hole(chunk)
            if ends_in_hole:
                file.seek(len(chunk), os.SEEK_CUR)
            else:
                file.write(chunk)
        if ends_in_hole:
            file.truncate()
        file.flush()
        yield file
