"""What a live run needs of its mirror. The mirror is a plugin, so nothing here knows how it works."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from agentrewind._errors import RewindError
from agentrewind._plugins import manager
from agentrewind._store.state import RunRow


class Mirror(Protocol):
    def notify(self) -> None:
        """The run has changed."""

    def close(self, checkpoints: int) -> None: ...


class MirrorPlugin(Protocol):
    def require_outside(self, url: str, run: str, directories: Sequence[str]) -> None:
        """Refuse a mirror that a rewind of these directories would change."""

    def start(self, store: Path, run: RunRow, url: str) -> Mirror: ...


def plugin() -> MirrorPlugin:
    if (found := manager().get_plugin("agentrewind-mirror")) is None:
        raise RewindError("The config names a `mirror`, but AgentRewind's install is incomplete. Install it again.")
    return cast(MirrorPlugin, found)
