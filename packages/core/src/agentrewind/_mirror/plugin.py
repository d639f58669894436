"""How a live run reaches its mirror. Every run loads this module, so it imports the rest only when asked."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentrewind._config import RewindConfig
    from agentrewind._mirror.mirror import Mirror
    from agentrewind._mirror.replica import Replica
    from agentrewind._store.state import RunRow


def require_outside(url: str, run: str, directories: Sequence[str]) -> None:
    from agentrewind._mirror import bucket

    bucket.require_outside(bucket.parse(url), run, directories)


def require_key(url: str, run: str) -> None:
    from agentrewind._mirror import access, bucket

    access.open_bucket(bucket.parse(url), run)


def start(store: Path, run: "RunRow", url: str) -> "Mirror":
    from agentrewind._mirror.mirror import Mirror

    return Mirror(store, run, url)


def claim(store: Path, name: str, run_id: str | None, config: "RewindConfig") -> "Replica":
    from agentrewind._mirror.replica import Replica

    return Replica(store, name, run_id, config)
