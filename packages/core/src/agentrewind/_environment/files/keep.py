"""Checks what a rewind is asked to keep."""

import os
import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from agentrewind._environment.files.named_paths import is_path
from agentrewind._errors import RewindError
from agentrewind._text import clip, shown

MAX_KEEP = 200


def normalize_keep(
    workspace: str, container: Mapping[str, Any] | None, keep: Sequence[str | os.PathLike[str]]
) -> list[str]:
    """Make each item relative to the workspace, or absolute in a container, or refuse it."""
    if isinstance(keep, str | os.PathLike):
        keep = [keep]
    if len(keep) > MAX_KEEP:
        raise RewindError(f"`keep` takes at most {MAX_KEEP} items. Name directories or patterns instead.")
    items = [os.fspath(item) for item in keep]
    for given in items:
        if not is_path(given):
            raise RewindError(f"{clip(given, 80)!r} in `keep` is not a path. Name a file, directory or pattern.")
    return [_absolute(container, item) if container else _relative(workspace, item) for item in items]


def _absolute(container: Mapping[str, Any], given: str) -> str:
    anywhere = "**/" if "/" not in given.rstrip("/") and re.search(r"[*?]", given) else ""
    path = "/" + posixpath.normpath(posixpath.join(container["workdir"], anywhere + given)).lstrip("/")
    if given.startswith("~"):
        raise RewindError(f"{shown(given)} in `keep` starts with ~. Write the whole path.")
    if not any(PurePosixPath(path).is_relative_to(top) for top in (container["workdir"], *container["paths"])):
        raise RewindError(f"{shown(given)} in `keep` is outside the workspace, where a rewind changes nothing.")
    return path.rstrip("/") + "/" if given.endswith("/") else path


def _relative(workspace: str, given: str) -> str:
    # Symlinks on the way are followed. One at the end is itself what to keep, unless it names the workspace.
    directory, name = os.path.split(os.path.join(workspace, given).rstrip("/") or "/")
    path = os.path.normpath(os.path.join(os.path.realpath(directory), name))
    if not Path(path).is_relative_to(workspace):
        path = os.path.realpath(path)
    if not Path(path).is_relative_to(workspace) or given.startswith("~/"):
        raise RewindError(
            f"{shown(given)} in `keep` is outside the workspace {shown(workspace)}. "
            "A rewind changes nothing there, so leave it out."
        )
    if (item := os.path.relpath(path, workspace)) == ".":
        return item
    # Slashes mean something to a pattern: one at the end asks for directories, and any other anchors it.
    anchor = "./" if "/" in given.rstrip("/") and "/" not in item else ""
    return anchor + item + ("/" if given.endswith("/") else "")
