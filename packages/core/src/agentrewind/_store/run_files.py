"""Files that other code keeps in the store for a run, and that go when the run does."""

from collections.abc import Callable
from pathlib import Path

# Format 1 named it for what was kept there.
_FOLDER = "mirrors"
_RUN_ID = "[0-9a-f]" * 32


def path(store: Path, run: str, name: str) -> Path:
    return store / _FOLDER / f"{run}-{name}"


def remove(store: Path, is_obsolete: Callable[[str], bool]) -> None:
    """`is_obsolete` is asked with a run's id."""
    for file in store.glob(f"{_FOLDER}/{_RUN_ID}-*"):
        if is_obsolete(file.name.partition("-")[0]):
            file.unlink(missing_ok=True)
