"""Finds the path in a run's trees that a person or a model has named. No symlink inside the workspace is followed."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from agentrewind._errors import RewindError
from agentrewind._text import NOT_ENCODABLE, clip, shown

_LONGEST = 4096


def is_path(given: str) -> bool:
    return bool(given.strip()) and not NOT_ENCODABLE.search(given) and len(given) <= _LONGEST


def locate(workspace: str, container: Mapping[str, Any] | None, given: object) -> bytes:
    """`given` is absolute, or relative to where the agent works. The result is relative to the root of the trees."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not (isinstance(text, str) and is_path(text)):
        raise RewindError(f"{clip(repr(text), 80)} is not a path. Name a file or a directory, or . for all.")
    if text.partition("/")[0] == "~":
        raise RewindError(f"{shown(text)} starts with ~. Write the whole path.")
    start = container["workdir"] if container else workspace
    path = PurePosixPath("/" + posixpath.normpath(posixpath.join(start, text)).lstrip("/"))
    if container and any(path.is_relative_to(top) for top in (start, *container["paths"])):
        return os.fsencode(path)[1:]
    # The workspace itself may be known by a path that has a link in it.
    for above in () if container else (*reversed(path.parents), path):
        if str(above) == workspace or os.path.realpath(above) == workspace:
            return b"/".join(map(os.fsencode, path.relative_to(above).parts))
    raise RewindError(f"{shown(text)} is outside the workspace, and only what is in it is saved.")


def spelling(container: Mapping[str, Any] | None, path: bytes) -> str:
    """The reverse: a path of the trees as the agent would write it."""
    text = os.fsdecode(path)
    if container:
        text = "" if f"/{text}" == container["workdir"] else f"/{text}".removeprefix(f"{container['workdir']}/")
    return "." if not text else text if text.strip() and text.partition("/")[0] != "~" else f"./{text}"
