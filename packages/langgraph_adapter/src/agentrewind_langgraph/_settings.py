"""What the user has chosen, and so which run and workspace a thread has."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import ConfigSource, pinned, run_name
from agentrewind.docker import Container
from agentrewind_langgraph._internals import require_internals

type PathName = str | os.PathLike[str]
type Workspace = PathName | Container | Callable[[str], PathName | Container]
type Place = str | Container
"""A thread's workspace."""


@dataclass(frozen=True)
class Settings:
    harness: str
    workspace: Workspace
    config: RewindConfig | None
    """None leaves a run the config that it has."""
    store: str | None
    carry: frozenset[str]
    run: str | None = None
    """The name of the run, unless each thread has its own."""
    resumes: bool = False
    """Whether a new thread takes that run's state from the store."""
    details: Mapping[str, Any] | None = None
    withheld: Collection[str] = ()
    stop: threading.Event | None = None

    def place_of(self, thread: Any) -> Place:
        if callable(self.workspace) and thread is None:
            raise RewindError("`workspace` is a function of the thread id, so the config needs a `thread_id`.")
        place = self.workspace(str(thread)) if callable(self.workspace) else self.workspace
        if isinstance(place, Container):
            return place
        if not isinstance(place, str | os.PathLike) or not os.fspath(place):
            raise RewindError(f"{place!r} is not a path. Name a directory.")
        return os.path.realpath(os.path.abspath(os.path.expanduser(place)))

    def run_of(self, place: Place, thread: Any, namespace: Sequence[str]) -> str:
        if self.run is not None:
            return self.run
        if thread is None:
            return run_name("langgraph")
        return run_name(str(thread), key_of(place), str(thread), *namespace)


def checked_settings(
    harness: str, workspace: Workspace, config: ConfigSource | None, store: PathName | None, carry: Collection[str]
) -> Settings:
    """From the arguments that both entry points have."""
    require_internals()
    return Settings(harness, *pinned(workspace, config, store), frozenset([carry] if isinstance(carry, str) else carry))


def key_of(place: Place) -> str:
    return f"docker:{place.name_or_id}" if isinstance(place, Container) else place
