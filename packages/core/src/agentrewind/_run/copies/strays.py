"""Finds what, in a copy of a workspace, still points at an original."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_LARGEST = 1 << 20
_PATH = re.compile(r"(?<![\w.-])/[^\s:'\"]+")
_PATHS_FOLLOWED = 200


def mentions(text: str, directories: Sequence[str]) -> bool:
    """The path itself, and not one that it is only the start or the end of."""
    return any(each in text and re.search(rf"(?<![\w.-]){re.escape(each)}(?![\w.-])", text) for each in directories)


def other_names(text: str, directory: str) -> set[str]:
    """The paths in a text that lead to the directory through a link."""
    paths = (Path(each) for each in _PATH.findall(text)[:_PATHS_FOLLOWED] if "\0" not in each)
    starts = {str(start) for path in paths for start in (path, *path.parents)} - {directory}
    return {start for start in starts if _real(start) == directory}


def strays(workspace: str, originals: Sequence[str]) -> Iterator[str]:
    """Links that lead to one or were relative to it, and files up to 1 MB that name one."""
    _real.cache_clear()
    for top, directories, names in Path(workspace).walk():
        directories[:] = sorted(name for name in directories if not _is_harmless(top, name))
        for path in (top / name for name in sorted(names)):
            with suppress(OSError):
                if _link_strays(path, workspace, originals) if path.is_symlink() else _file_strays(path, originals):
                    yield os.path.relpath(path, workspace)


def _link_strays(path: Path, workspace: str, originals: Sequence[str]) -> bool:
    target = os.path.normpath(path.parent / path.readlink())
    if any(Path(end).is_relative_to(each) for end in (target, os.path.realpath(path)) for each in originals):
        return True
    former = os.path.normpath(originals[-1] / path.parent.relative_to(workspace) / path.readlink())
    return former != target and not Path(target).is_relative_to(workspace)


def _file_strays(path: Path, originals: Sequence[str]) -> bool:
    text = os.fsdecode(path.read_bytes()) if path.stat().st_size <= _LARGEST else ""
    is_setup = path.suffix in (".pth", ".cfg", ".egg-link") or path.parent.name == "bin"
    return mentions(text, originals) or (is_setup and any(other_names(text, each) for each in originals))


def _is_harmless(top: Path, name: str) -> bool:
    """Python renews its own caches, and git's logs only tell of the past."""
    return name == "__pycache__" or (top.name == ".git" and name == "logs")


@lru_cache(maxsize=4096)
def _real(path: str) -> str:
    return os.path.realpath(path)
