"""Paths in a sandbox, which need not exist on this machine."""

import os
import posixpath
from collections.abc import Iterable
from pathlib import PurePosixPath

from agentrewind._errors import RewindError
from agentrewind._text import clip


def within(path: str, top: str) -> bool:
    return PurePosixPath(path).is_relative_to(top)


def absolute(paths: Iterable[str], what: str) -> list[str]:
    items = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    for path in items:
        if not path.startswith("/") or "\0" in path:
            raise RewindError(f"{clip(path, 80)!r} in `{what}` is not an absolute path in the container.")
    return ["/" + posixpath.normpath(path).lstrip("/") for path in items]
