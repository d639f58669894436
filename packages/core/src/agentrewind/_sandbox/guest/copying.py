"""Copies what checkpoints leave out, such as an excluded directory, beside a scratch copy of the rest."""

import os
import shutil
from stat import S_ISDIR, S_ISLNK, S_ISREG

_MOST_NAMES = 200
_MOST_BYTES = 64 << 20


class Copier:
    def __init__(self, source: bytes, target: bytes) -> None:
        self._source, self._target = source, target

    def copy_small(self, paths: "list[bytes]") -> "list[bytes]":
        """Returns the others, for each of which it makes an empty mount point."""
        large = []
        for path in paths:
            source, target = os.path.join(self._source, path), os.path.join(self._target, path)
            if _is_small(source):
                _copy(source, target)
                continue
            large.append(path)
            if os.path.isdir(source):
                os.mkdir(target)
            else:
                open(target, "x").close()
        return large

    def close(self) -> None:
        pass


def _is_small(top: bytes) -> bool:
    paths, size = [top], 0
    for path in paths:
        try:
            stat = os.lstat(path)
            if S_ISDIR(stat.st_mode):
                paths += [os.path.join(path, name) for name in os.listdir(path)]
            elif S_ISREG(stat.st_mode) and not os.access(path, os.R_OK):
                return False
        except FileNotFoundError:
            continue
        except PermissionError:
            return False
        size += stat.st_size
        if len(paths) > _MOST_NAMES or size > _MOST_BYTES:
            return False
    return True


def _copy(source: bytes, target: bytes) -> None:
    """Not a socket or a pipe, which belongs to a running program. That program may also delete files meanwhile."""
    try:
        mode = os.lstat(source).st_mode
        if S_ISDIR(mode):
            os.mkdir(target)
            for name in os.listdir(source):
                _copy(os.path.join(source, name), os.path.join(target, name))
            shutil.copystat(source, target)
        elif S_ISREG(mode) or S_ISLNK(mode):
            shutil.copy2(os.fsdecode(source), os.fsdecode(target), follow_symlinks=False)
    except FileNotFoundError:
        pass
