"""`verify` and `gc`."""

import re
import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from agentrewind._cli.common import JsonOption, StoreOption, live_runs, open_store, say, say_json
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import PathChange, Trees, is_directory
from agentrewind._errors import DamagedStore, RewindError
from agentrewind._run.history import History, find_run
from agentrewind._store import gc as collector
from agentrewind._store import reserve, tables
from agentrewind._store import verify as verifier
from agentrewind._store.objects import Ref
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store, locate
from agentrewind._text import clip, shown, size, some
from agentrewind._view.output import default_path

RunNames = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")]

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def verify(names: RunNames = None, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Read back everything that the runs need, and name what is damaged."""
    with open_store(store) as opened:
        with opened.using():
            runs = [find_run(opened, name) for name in dict.fromkeys(names or ())] or tables.runs(opened.db)
        report = verifier.verify(opened, runs)
        damaged: dict[str, dict[str, list[Any]]] = {
            name: {"checkpoints": numbers, "paths": _damaged_paths(History(opened, name), numbers, report.damaged)}
            for name, numbers in report.checkpoints.items()
        }
    if as_json:
        say_json({"objects": report.objects, "problems": report.problems, "runs": damaged})
    elif report.problems:
        say(*report.problems[:20])
        for name, numbers in report.checkpoints.items():
            paths = some([str(path) for path in damaged[name]["paths"]], 20) or "a context or a record"
            say(f"{name}: checkpoints {some([*map(str, numbers)], 30) or 'none'} are affected, in {paths}")
    else:
        say(f"{len(runs):,} run(s) and {report.objects:,} objects are whole.")
    if report.problems:
        raise RewindError(f"The store has {len(report.problems):,} fault(s). A rewind that needs them is refused.")


def _damaged_paths(history: History, numbers: list[int], damaged: set[Ref]) -> list[str]:
    trees, paths, visited = Trees(history.store.objects), set[bytes](), set[tuple[bytes, Ref]]()

    def skip(change: PathChange) -> bool:
        if change.new is None or change.new.ref not in damaged or (change.path, change.new.ref) in visited:
            return True
        visited.add((change.path, change.new.ref))
        with suppress(DamagedStore):
            if is_directory(change.new) and trees.listing(change.new):
                return False
        paths.add(change.path)
        return True

    with history.store.using():
        for number in numbers:
            try:
                snapshot = Snapshot.load(trees.objects, history.checkpoints[number].files)
            except DamagedStore:
                paths.add(b"")
            else:
                list(trees.diff(None, snapshot.workspace, skip))
    return [shown(path) for path in sorted(paths)]


def gc(
    names: RunNames = None,
    older_than: Annotated[str | None, typer.Option(metavar="AGE", help="Drop runs unused for 12h, 30d, 8w.")] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Drop the oldest runs until the rest fit in 500MB, 20GB.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Name the runs, and drop nothing.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Drop runs by name, age or total size, and free the space that nothing else needs."""
    oldest = None if older_than is None else time.time() - _age(older_than)
    limit = None if max_size is None else _bytes(max_size)
    with reserve.borrowed(locate(store)), open_store(store) as opened:
        before = collector.disk_usage(opened)
        unreadable = [] if dry_run else _drop_unreadable(opened, names or [])
        with opened.using():
            named = [find_run(opened, name) for name in dict.fromkeys(names or ()) if name not in unreadable]
            chosen = _expired(opened, named, oldest, limit)
        # Alone, no run can open between the look at who is live and the deletion.
        with opened.using(alone=True):
            live, unused = live_runs(opened), {(run.id, run.updated) for run in tables.runs(opened.db)}
            for run in (run for run in named if run.name in live):
                raise RewindError(f"The run {run.name} is live, so nothing was dropped. Stop it first.")
            dropped = named + [run for run in chosen if run.name not in live and (run.id, run.updated) in unused]
            if not dry_run:
                collector.drop(opened, [run.id for run in dropped])
                for run in dropped:
                    default_path(opened.path, run.name).unlink(missing_ok=True)
        if not dry_run:
            collector.collect(opened)
        after = collector.disk_usage(opened)
    freed = max(before - after, 0)
    gone = [*unreadable, *(run.name for run in dropped)]
    if as_json:
        say_json({"dropped": gone, "freed": freed, "size": after})
        return
    say(*(f"{'Would drop' if dry_run else 'Dropped'} {name}" for name in gone))
    say(f"The store takes {size(after)}." if dry_run else f"Freed {size(freed)}. The store takes {size(after)}.")


def _drop_unreadable(store: Store, names: list[str]) -> list[str]:
    """These go first, as no list of runs can be read while one of them is there."""
    with store.using():
        idle = sorted(set(filter(str.isprintable, names)) - live_runs(store))
        found = {name: run for name in idle if (run := tables.damaged_run(store.db, name))}
        if found:
            collector.drop(store, found.values())
        for name in found:
            default_path(store.path, name).unlink(missing_ok=True)
    return list(found)


def _expired(store: Store, named: list[RunRow], oldest: float | None, limit: int | None) -> list[RunRow]:
    live, going = live_runs(store), {run.id for run in named}

    def must_stay(run: RunRow) -> bool:
        return run.name in live or run.state.restoring is not None

    expired, total, seen = [], 0, set[Ref]()
    others = [run for run in tables.runs(store.db) if run.id not in going]
    for run in sorted(others, key=lambda run: (must_stay(run), run.updated), reverse=True):
        too_old = oldest is not None and run.updated < oldest
        if limit is not None and (must_stay(run) or not too_old):
            total += collector.stored_size(store, collector.reach(store, run, seen))
        if not must_stay(run) and (too_old or (limit is not None and total > limit)):
            expired.append(run)
    return expired


def _age(text: str) -> float:
    if match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", text.strip()):
        return float(match[1]) * _SECONDS[match[2]]
    raise RewindError(f"--older-than takes a number and one of s, m, h, d, w, such as 30d, not {clip(text, 40)!r}.")


def _bytes(text: str) -> int:
    from pydantic import TypeAdapter, ValidationError

    from agentrewind._config import Size

    # A bare 20 would be read as bytes, which would drop every run.
    if text.strip()[-1:].isalpha():
        with suppress(ValidationError):
            return int(TypeAdapter(Size).validate_python(text))
    raise RewindError(f"--max-size takes a number and a unit, such as 20GB, not {clip(text, 40)!r}.")
