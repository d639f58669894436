"""What a user names as the workspace, and the place that a thread has in it."""

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from agentrewind import RewindError
from agentrewind.adapter import Remote
from agentrewind.docker import Container
from agentrewind_langgraph._backends import is_backend
from agentrewind_langgraph._sandboxes import Sandbox

if TYPE_CHECKING:
    from deepagents.backends.protocol import BackendProtocol

type PathName = str | os.PathLike[str]
type Named = PathName | Container | Sandbox | BackendProtocol
type Workspace = Named | Callable[[str], Named]
type Place = str | Container | Remote


def of_thread(workspace: Workspace, thread: Any) -> str | Container | Sandbox:
    if callable(workspace) and thread is None:
        raise RewindError("`workspace` is a function of the thread id, so the config needs a `thread_id`.")
    named: Any = workspace(str(thread)) if callable(workspace) else workspace
    if isinstance(named, Container | Sandbox):
        return named
    if is_backend(named, "protocol.BackendProtocol"):
        return Sandbox(named)
    if not isinstance(named, str | os.PathLike) or not os.fspath(named):
        raise RewindError(f"{named!r} is not a path. Name a directory.")
    return os.path.realpath(os.path.abspath(os.path.expanduser(os.fsdecode(named))))


def reach(named: str | Container | Sandbox, event_loop: asyncio.AbstractEventLoop | None) -> Place:
    return named.reach(event_loop) if isinstance(named, Sandbox) else named


def known_before_the_turn(workspace: Workspace | None) -> PathName | Container | None:
    """None unless it is the same for every thread, and needs no call to find."""
    return workspace if isinstance(workspace, str | os.PathLike | Container) else None


def key_of(place: Place) -> str:
    if isinstance(place, Remote):
        return place.name
    return f"docker:{place.name_or_id}" if isinstance(place, Container) else place
