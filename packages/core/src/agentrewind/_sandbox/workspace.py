"""What a user names as a workspace, and the sandbox that reaches it."""

import os
from pathlib import Path

from agentrewind._errors import RewindError
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.paths import within
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._text import clip

type PathName = str | os.PathLike[str]
type Workspace = PathName | Container | Remote


def real_path(path: PathName) -> str:
    return os.path.realpath(absolute_path(path))


def absolute_path(path: PathName) -> str:
    """Reads no link, as an event loop may forbid that."""
    if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise RewindError(f"{clip(repr(path), 80)} is not a path. Name a directory.")
    return str(Path(os.path.expanduser(text)).absolute())


def reach(workspace: Workspace, named_python: str | None = None) -> Sandbox:
    """`named_python` is the config's `helper_python`."""
    if isinstance(workspace, Remote):
        from agentrewind._sandbox.remote.sandbox import RemoteSandbox

        return RemoteSandbox(workspace, named_python)
    if not isinstance(workspace, Container):
        from agentrewind._sandbox.local.sandbox import LocalSandbox

        return LocalSandbox(real_path(workspace))
    from agentrewind._sandbox.docker.sandbox import ContainerSandbox

    return ContainerSandbox(workspace, named_python)


def covers(outer: Workspace, inner: Workspace) -> bool:
    """Whether a rewind of one puts back all of the other."""
    if isinstance(outer, Container):
        return isinstance(inner, Container) and inner.name_or_id == outer.name_or_id
    if isinstance(outer, Remote):
        return isinstance(inner, Remote) and within(inner.name, outer.name)
    if isinstance(inner, Container | Remote):
        return False
    return Path(real_path(inner)).is_relative_to(real_path(outer))
