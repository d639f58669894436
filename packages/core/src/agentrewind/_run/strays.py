"""Finds what, in a copy of a workspace, still points at the original."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LARGEST = 1 << 20


def mention_of(directory: str) -> re.Pattern[str]:
    """The path itself, and not one that it is only the start or the end of."""
    return re.compile(rf"{re.escape(directory)}(?<![\w.-]{re.escape(directory)})(?![\w.-])")


def strays(workspace: str, original: str) -> Iterator[str]:
    """Links that lead there, and files up to 1 MB that name it. Python renews its own caches."""
    for top, directories, names in Path(workspace).walk():
        directories[:] = sorted(name for name in directories if name != "__pycache__" and not _is_record(top, name))
        for path in (top / name for name in sorted(names)):
            with suppress(OSError):
                if _points_at(original, path):
                    yield os.path.relpath(path, workspace)


def _points_at(original: str, path: Path) -> bool:
    if path.is_symlink():
        return Path(os.path.realpath(path)).is_relative_to(original) or path.readlink().is_relative_to(original)
    content = path.read_bytes() if path.stat().st_size <= _LARGEST else b""
    return os.fsencode(original) in content and bool(mention_of(original).search(os.fsdecode(content)))


def _is_record(top: Path, name: str) -> bool:
    """Git's logs only tell of the past."""
    return top.name == ".git" and name == "logs"
