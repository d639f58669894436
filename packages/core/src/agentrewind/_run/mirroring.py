"""What a live run needs of its mirror. The mirror is a plugin, so nothing here knows how it works."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

from agentrewind._errors import RewindError
from agentrewind._plugins import manager, warn
from agentrewind._store.state import RunRow

if TYPE_CHECKING:
    from agentrewind._config import RewindConfig


class Mirror(Protocol):
    def notify(self) -> None:
        """The run has changed."""

    def close(self, checkpoints: int) -> None: ...


class Replica(Mirror, Protocol):
    """Holds the claim on a run. Closing it waits until the run is in the mirror, or raises, and then releases that."""

    def require_claim(self) -> None: ...

    def fetch(self, directory: str | None) -> bool:
        """Bring the store up to date, and say if the mirror has the run. One with news is bound to no directory."""

    def start(self, run: RunRow) -> None:
        """Shut earlier holders out, and push in the background from now on."""

    def flush(self) -> None:
        """Wait until the run is in the mirror."""


class MirrorPlugin(Protocol):
    def require_outside(self, url: str, run: str, directories: Sequence[str]) -> None:
        """Refuse a mirror that a rewind of these directories would change."""

    def require_key(self, url: str, run: str) -> None:
        """Refuse a mirror that cannot be used with the key in the environment, or without one."""

    def start(self, store: Path, run: RunRow, url: str) -> Mirror: ...

    def claim(self, store: Path, name: str, run_id: str | None, config: "RewindConfig") -> Replica:
        """Waits for a dead replica's claim to expire, and raises if a live one has it."""


def start(store: Path, run: RunRow, url: str, *, is_required: bool) -> Mirror | None:
    """Unless `is_required`, a missing key costs only the push, as it must not keep a person from rewinding."""
    if run.settings.is_unvetted:
        # The original may still be going, and a push from here would shut it out.
        warn(run.name, f"This copy was pulled, so it goes to {url} only once it is resumed, or by `agentrewind push`.")
        return None
    try:
        return plugin().start(store, run, url)
    except RewindError as error:
        if is_required:
            raise
        warn(run.name, f"This is not pushed. {error}")
        return None


def plugin() -> MirrorPlugin:
    if (found := manager().get_plugin("agentrewind-mirror")) is None:
        raise RewindError("The config names a `mirror`, but AgentRewind's install is incomplete. Install it again.")
    return cast(MirrorPlugin, found)
