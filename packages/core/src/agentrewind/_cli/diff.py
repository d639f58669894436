"""`diff`."""

from collections.abc import Iterator
from contextlib import closing
from typing import Annotated

import typer

from agentrewind._cli.common import (
    JsonOption,
    RunName,
    StoreOption,
    describe_change,
    open_history,
    say,
    say_changes,
    say_json,
)
from agentrewind._environment.files import changes, git, text
from agentrewind._environment.files.image_files import ImageFiles
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import PathChange, Trees
from agentrewind._run import hunks, images
from agentrewind._run.history import History
from agentrewind._run.readers import readers_files
from agentrewind._store.objects import Objects
from agentrewind._text import shown


def diff(
    name: RunName,
    old: Annotated[int, typer.Argument(metavar="FROM")],
    new: Annotated[int | None, typer.Argument(metavar="[TO]", help="Default: the workspace as it is now.")] = None,
    names: Annotated[bool, typer.Option("--names", help="List the paths without their contents.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how the files differ between two checkpoints."""
    with open_history(name, store) as history:
        objects = history.store.objects
        trees = Trees(objects)
        # Printed afterwards, so that a pager that waits does not hold the store.
        with history.store.using():
            refs = [history.checkpoint(old).files]
            if new is None:
                with readers_files(history) as files:
                    refs.append(files.capture())
            else:
                refs.append(history.checkpoint(new).files)
            before, after = (Snapshot.load(objects, ref).workspace for ref in refs)
            found = sorted(changes.visible(trees, trees.diff(before, after)), key=lambda change: change.path)
            shown_in_full = [] if names or as_json else _with_contents(history, found)
            lines = [line for change in shown_in_full for line in _patch(objects, change)]
    if as_json:
        say_json([describe_change(change) for change in found])
    elif names:
        say_changes(found)
    else:
        say(*lines)


def _with_contents(history: History, found: list[PathChange]) -> list[PathChange]:
    if not (container := history.run.settings.container) or "image" not in container:
        return found
    from agentrewind._sandbox.docker import engine
    from agentrewind._sandbox.docker.image import Image

    with closing(engine.connect()) as client:
        image = Image(client, images.readable_id(container))
        image.id = container["image"]
        return ImageFiles(history.store, history.run.id, image).fetched(found)


def _patch(objects: Objects, change: PathChange) -> Iterator[str]:
    path, old, new = shown(change.path), change.old, change.new
    yield "{status} {path}".format(**describe_change(change))
    if old and new and old.mode != new.mode:
        yield f"mode {old.mode:o} -> {new.mode:o}"
    before, after = text.lines(objects, old), text.lines(objects, new)
    if before is not None and after is not None and before != after and not git.directory_of(change.path):
        yield f"--- a/{path}" if old else "--- /dev/null"
        yield f"+++ b/{path}" if new else "+++ /dev/null"
        yield from hunks.unified(before, after)
