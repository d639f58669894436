"""What a user names as a workspace, and the sandbox that reaches it."""

import os

from agentrewind._errors import RewindError
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._text import clip

type PathName = str | os.PathLike[str]
type Workspace = PathName | Container | Remote


def real_path(path: PathName) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or not (text := os.fsdecode(path)) or "\0" in text:
        raise RewindError(f"{clip(repr(path), 80)} is not a path. Name a directory.")
    return os.path.realpath(os.path.expanduser(text))


def reach(workspace: Workspace) -> Sandbox:
    if isinstance(workspace, Remote):
        from agentrewind._sandbox.remote.sandbox import RemoteSandbox

        return RemoteSandbox(workspace)
    if not isinstance(workspace, Container):
        from agentrewind._sandbox.local.sandbox import LocalSandbox

        return LocalSandbox(real_path(workspace))
    from agentrewind._sandbox.docker.sandbox import ContainerSandbox

    return ContainerSandbox(workspace)
