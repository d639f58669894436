"""Where the store keeps its caches of what mirrors have, and when they go."""

from collections.abc import Callable
from pathlib import Path

_FOLDER = "mirrors"


def path(store: Path, run: str, mirror: str) -> Path:
    return store / _FOLDER / f"{run}-{mirror}.sqlite"


def remove(store: Path, is_obsolete: Callable[[str], bool]) -> None:
    """`is_obsolete` is asked with a run's id."""
    for file in store.glob(f"{_FOLDER}/*-*.*"):
        if file.suffix.startswith((".sqlite", ".lock")) and is_obsolete(file.name.partition("-")[0]):
            file.unlink(missing_ok=True)
