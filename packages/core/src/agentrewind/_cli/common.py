"""The options and the output that commands share."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from agentrewind._environment.files.tree import PathChange, is_directory
from agentrewind._run.history import History
from agentrewind._sandbox import lock
from agentrewind._store.store import Store, locate
from agentrewind._text import printable, shown

RunName = Annotated[str, typer.Argument(metavar="RUN", help="A name from `agentrewind runs`.")]
StoreOption = Annotated[
    Path | None, typer.Option("--store", help="Default: AGENTREWIND_STORE, else your data directory.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def open_store(store: Path | None) -> "closing[Store]":
    return closing(Store(locate(store), create=False))


@contextmanager
def open_history(name: str, store: Path | None) -> Iterator[History]:
    with open_store(store) as opened:
        yield History(opened, name)


def from_here(history: History, path: str) -> str:
    """As in git, a path that is typed inside the workspace starts from the present directory."""
    with suppress(FileNotFoundError):
        if path and (here := Path.cwd()).is_relative_to(history.run.workspace):
            return str(here / path)
    return path


def live_runs(store: Store) -> set[str]:
    return live_runs_at(store.path)


def live_runs_at(path: Path) -> set[str]:
    return {holder.run for holder in lock.holders() if holder.store == str(path)}


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line))


def say_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def say_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    say(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")


def local_time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"


def describe_change(change: PathChange) -> dict[str, str]:
    status = "added" if change.old is None else "deleted" if change.new is None else "modified"
    slash = "/" if is_directory(change.new or change.old) else ""
    return {"status": status, "path": shown(change.path) + slash}


def say_changes(changes: Sequence[PathChange]) -> None:
    for change in map(describe_change, changes):
        say(f"{change['status']:9}{change['path']}")
