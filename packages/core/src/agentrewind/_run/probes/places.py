"""Decides where a probe may run."""

from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.local import namespace
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.workspace import Workspace


def is_open_to_model(workspace: Workspace) -> bool:
    """A model may not have the files of a directory on this machine moved about."""
    if isinstance(workspace, Remote):
        return not workspace.is_here
    return isinstance(workspace, Container) or namespace.obstacle() is None
