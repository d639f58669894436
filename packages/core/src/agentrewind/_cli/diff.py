"""`diff`."""

import sys
from typing import Annotated

import typer

from agentrewind._cli.common import (
    JsonOption,
    RunName,
    StoreOption,
    describe_change,
    from_here,
    open_history,
    say,
    say_json,
)
from agentrewind._cli.path_arguments import PathsArgument
from agentrewind._run import differences


def diff(
    name: RunName,
    old: Annotated[int, typer.Argument(metavar="FROM")],
    new: Annotated[int | None, typer.Argument(metavar="[TO]", help="Default: the workspace as it is now.")] = None,
    paths: PathsArgument = None,
    names: Annotated[bool, typer.Option("--names", help="List the paths without their contents.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show how the files differ between two checkpoints. Bulk, such as a venv, takes one line unless you name it."""
    # Printed afterwards, so that a pager that waits does not hold the store.
    with open_history(name, store) as history, history.store.using():
        found = differences.compare(history, old, new, [from_here(history, path) for path in paths or ()])
        lines = [] if as_json else list(found.lines(names_only=names))
    if as_json:
        say_json([describe_change(change) for change in found.changes])
        return
    say(*lines)
    if found.folded:
        print("To see what is folded, add `-- PATH` with that directory or a path in it.", file=sys.stderr)
