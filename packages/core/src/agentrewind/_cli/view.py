"""`view`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agentrewind._cli.common import RunName, StoreOption, live_runs, open_history, say
from agentrewind._text import shown


def view(
    name: RunName,
    file: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Default: a file in the store's views/.")
    ] = None,
    no_open: Annotated[bool, typer.Option("--no-open", help="Only write the page and print its path.")] = False,
    secrets: Annotated[
        bool, typer.Option("--secrets", help="Include the contents of .env, keys and the like.")
    ] = False,
    store: StoreOption = None,
) -> None:
    """Write a run as one HTML page, and open it."""
    from agentrewind._view import output, page, report

    with open_history(name, store) as history:
        located = history.store.path
        path = output.chosen_path(file) if file else output.default_path(located, name)
        live = name in live_runs(history.store)
        built = report.build(history, live=live, store=located if store else None, with_secrets=secrets)
    output.write(path, page.render(built))
    say(shown(path))
    if no_open:
        return
    if output.has_display():
        output.open_in_browser(path)
    else:
        print("There is no display here. Open that file in a browser.", file=sys.stderr)
