"""What the user has chosen."""

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from agentrewind import RewindConfig
from agentrewind.adapter import ConfigSource, pinned
from agentrewind_langgraph._internals.graphs import require_internals
from agentrewind_langgraph._places import PathName, Workspace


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

    @property
    def has_replicas(self) -> bool:
        return bool(self.config and self.config.replicas)


def checked_settings(
    harness: str, workspace: Workspace, config: ConfigSource | None, store: PathName | None, carry: Collection[str]
) -> Settings:
    """From the arguments that both entry points have."""
    require_internals()
    return Settings(harness, *pinned(workspace, config, store), frozenset([carry] if isinstance(carry, str) else carry))
