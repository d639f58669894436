"""Keeps the image that a run's checkpoints refer to, under a tag that belongs to the run's store."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing

from blake3 import blake3

from agentrewind._container_settings import ContainerSettings
from agentrewind._environment.files.image_files import ImageFiles
from agentrewind._environment.files.tree import PathChange
from agentrewind._errors import RewindError
from agentrewind._plugins import warn
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._store import tables
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store


def recognize(sandbox: Sandbox, saved: ContainerSettings | None) -> None:
    """Docker's image stores give one image different ids. A run goes on using the one that its checkpoints have."""
    found = sandbox.settings
    if saved and found and sandbox.image and found.get("layers") and found["layers"] == saved.get("layers"):
        sandbox.image.id = found["image"] = saved["image"]


def readable_id(container: ContainerSettings) -> str:
    """The id by which the engine of the run's container knows its image."""
    return container.get("local_image", container["image"])


def fetched(store: Store, run: RunRow, changes: Sequence[PathChange]) -> list[PathChange]:
    """The same changes, with whatever only the run's image had. It stays in the store until this use of that ends."""
    if not (changes and (container := run.settings.container) and "image" in container):
        return list(changes)
    from agentrewind._sandbox.docker import engine
    from agentrewind._sandbox.docker.image import Image

    with closing(engine.connect()) as client:
        image = Image(client, readable_id(container))
        image.id = container["image"]
        return ImageFiles(store, run.id, image).fetched(changes)


def hold(store: Store, name: str, container: ContainerSettings | None) -> None:
    """Call while using the store, so that no `release` runs meanwhile."""
    if not container or "image" not in container:
        return
    from agentrewind._sandbox.docker import engine, tags

    try:
        with closing(engine.connect()) as client:
            tags.add(client, readable_id(container), _tag(store, container))
    except RewindError as error:
        warn(name, f"{error} Keep that image for as long as you keep the run.")


def release(store: Store, dropped: Iterable[RunRow]) -> list[str]:
    """Lets go of the images that no run needs now. Call it after the drop, alone in the store. Returns warnings."""
    if not _tags(store, dropped):
        return []
    from agentrewind._sandbox.docker import engine, tags

    needed = _tags(store, tables.runs(store.db))
    try:
        with closing(engine.connect()) as client:
            for tag in tags.starting_with(client, _prefix(store)) - needed:
                tags.remove(client, tag)
    except RewindError as error:
        return [f"{error} Images are still tagged {tags.REPOSITORY}:{_prefix(store)}*."]
    return []


def _tags(store: Store, runs: Iterable[RunRow]) -> set[str]:
    return {_tag(store, container) for run in runs if (container := run.settings.container) and "image" in container}


def _tag(store: Store, container: ContainerSettings) -> str:
    return _prefix(store) + readable_id(container).removeprefix("sha256:")[:12]


def _prefix(store: Store) -> str:
    return blake3(os.fsencode(store.path)).hexdigest(6) + "-"
