"""Copies what checkpoints leave out, such as an excluded directory, beside a scratch copy of the rest."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from stat import S_IRWXU, S_ISDIR, S_ISLNK, S_ISREG

_MOST_NAMES = 200
_MOST_BYTES = 64 << 20
_BYTES_WORTH_A_MOUNT = 1 << 20
_MOST_BYTES_IN_ALL = 128 << 20


def remove(path: "str | bytes | os.PathLike[str]") -> None:
    """Whatever its modes are."""
    top = os.fsdecode(path)
    if os.path.islink(top) or not os.path.isdir(top):
        os.unlink(top)
        return
    os.chmod(top, S_IRWXU)
    for above, directories, _ in os.walk(top):
        for each in (os.path.join(above, name) for name in directories):
            if not os.path.islink(each):
                os.chmod(each, S_IRWXU)
    shutil.rmtree(top)


class Copier:
    """A path that is too large to copy gets an empty mount point."""

    def __init__(self, source: bytes, target: bytes, paths: "list[bytes]") -> None:
        self._source, self._target = source, os.path.realpath(target)
        self._is_large = dict.fromkeys(paths, True)
        self._made: dict[bytes, list[tuple[int, int]]] = {}
        self._size = 0
        sizes = ((_size_if_small(os.path.join(source, path)), path) for path in paths)
        for size, path in sorted((size, path) for size, path in sizes if size is not None):
            if size < _BYTES_WORTH_A_MOUNT or self._size + size <= _MOST_BYTES_IN_ALL:
                self._is_large[path] = False
                self._size += size

    def size(self) -> int:
        """Of all that it copies."""
        return self._size

    def remove_changed(self) -> None:
        for path, made in list(self._made.items()):
            target = os.path.join(self._target, path)
            if not (_has_no_link_above(target) and os.path.lexists(target)):
                del self._made[path]
            elif _marks(target) != made:
                remove(target)
                del self._made[path]

    def make_missing(self) -> "list[bytes]":
        """Where nothing else is in the way. Returns all the mount points."""
        for path in self._is_large.keys() - self._made.keys():
            target = os.path.join(self._target, path)
            with suppress(FileExistsError, NotADirectoryError, FileNotFoundError):
                if _has_no_link_above(target) and not os.path.lexists(target):
                    self._make(path, target)
                    self._made[path] = _marks(target)
        return sorted(path for path in self._made if self._is_large[path])

    def close(self) -> None:
        pass

    def _make(self, path: bytes, target: bytes) -> None:
        source, above = os.path.join(self._source, path), os.path.dirname(target)
        os.makedirs(above, exist_ok=True)
        mode = os.stat(above).st_mode
        os.chmod(above, mode | S_IRWXU)
        try:
            if not self._is_large[path]:
                _copy(source, target)
            elif S_ISDIR(os.lstat(source).st_mode):
                os.mkdir(target)
            else:
                open(target, "x").close()
        finally:
            os.chmod(above, mode)


def _has_no_link_above(path: bytes) -> bool:
    return os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)


def _walk(top: bytes) -> "Iterator[tuple[bytes, os.stat_result]]":
    paths = [top]
    for path in paths:
        with suppress(FileNotFoundError):
            stat = os.lstat(path)
            yield path, stat
            if S_ISDIR(stat.st_mode):
                paths += [os.path.join(path, name) for name in sorted(os.listdir(path))]


def _marks(top: bytes) -> "list[tuple[int, int]]":
    """What any write would change."""
    try:
        return [(stat.st_ino, stat.st_ctime_ns) for _, stat in _walk(top)]
    except PermissionError:
        return []


def _size_if_small(top: bytes) -> "int | None":
    size = 0
    try:
        for count, (path, stat) in enumerate(_walk(top), 1):
            size += stat.st_size
            if count > _MOST_NAMES or size > _MOST_BYTES or (S_ISREG(stat.st_mode) and not os.access(path, os.R_OK)):
                return None
    except PermissionError:
        return None
    return size


def _copy(source: bytes, target: bytes) -> None:
    """Not a socket or a pipe, which belongs to a running program. That program may also delete files meanwhile."""
    with suppress(FileNotFoundError):
        mode = os.lstat(source).st_mode
        if S_ISDIR(mode):
            os.mkdir(target)
            for name in os.listdir(source):
                _copy(os.path.join(source, name), os.path.join(target, name))
            shutil.copystat(source, target)
        elif S_ISREG(mode) or S_ISLNK(mode):
            shutil.copy2(os.fsdecode(source), os.fsdecode(target), follow_symlinks=False)
