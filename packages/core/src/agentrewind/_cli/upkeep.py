"""`verify` and `gc`."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentrewind._cli.common import (
    JsonOption,
    StoreOption,
    live_runs,
    live_runs_at,
    local_time,
    open_store,
    say,
    say_json,
)
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._errors import DamagedStore, RewindError
from agentrewind._run import identity, images
from agentrewind._run.history import History, find_run
from agentrewind._run.intents import require_finished
from agentrewind._run.live import LiveRun
from agentrewind._run.opening import WorkspaceBusy, workspace_of
from agentrewind._run.probes import leftovers
from agentrewind._run.salvage import Salvage
from agentrewind._store import catalog, reserve, tables
from agentrewind._store import gc as collector
from agentrewind._store import repair as repairer
from agentrewind._store import verify as verifier
from agentrewind._store.objects import Ref
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store, locate
from agentrewind._text import clip, printable, shown, size, some
from agentrewind._view.output import default_path

RunNames = Annotated[list[str] | None, typer.Argument(metavar="[RUN]...")]

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


def verify(
    names: RunNames = None,
    repair: Annotated[bool, typer.Option("--repair", help="Rebuild a lost or damaged catalog from its copy.")] = False,
    drop_damaged: Annotated[
        bool, typer.Option("--drop-damaged", help="Give up the content of the checkpoints that are damaged.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Read back everything that the runs need, and name what is damaged."""
    done: dict[str, object] = {}
    if repair and (repaired := _repair(locate(store))):
        done["repair"] = asdict(repaired) | {"kept": repaired.kept and str(repaired.kept)}
        say(*([] if as_json else _repair_lines(repaired)))
    with open_store(store) as opened:
        runs, report = _verify(opened, names)
        if drop_damaged and report.checkpoints:
            _mend(opened, list(report.checkpoints))
            runs, report = _verify(opened, names)
        if drop_damaged and report.checkpoints:
            done["dropped"] = dropped = _drop_damaged(opened, list(report.checkpoints))
            say(*(f"{name}: dropped checkpoints {_numbers(each)}" for name, each in dropped.items() if not as_json))
            runs, report = _verify(opened, names)
        paths = {name: _damaged_paths(History(opened, name), report) for name in report.checkpoints}
    objects, problems = len(report.inspection.seen), list(report.inspection.problems)
    if as_json:
        damaged = {name: {"checkpoints": each, "paths": paths[name]} for name, each in report.checkpoints.items()}
        say_json({"objects": objects, "problems": problems, "runs": damaged} | done)
    elif problems:
        say(*problems[:20])
        for name, numbers in report.checkpoints.items():
            where = some(paths[name], 20) or "a context or a record"
            say(f"{name}: checkpoints {_numbers(numbers)} are affected, in {where}")
    else:
        say(f"{len(runs):,} run(s) and {objects:,} objects are whole.")
    if problems:
        raise RewindError(
            f"The store has {len(problems):,} fault(s). A rewind that needs them is refused. `agentrewind checkpoint "
            "RUN` mends what the workspace still has, `agentrewind verify --repair` looks in the packs, and "
            "`agentrewind verify --drop-damaged` gives up the rest."
        )


def _verify(store: Store, names: list[str] | None) -> tuple[list[RunRow], verifier.Report]:
    with store.using():
        runs = [find_run(store, name) for name in dict.fromkeys(names or ())] or tables.runs(store.db)
    return runs, verifier.verify(store, runs)


def _repair(path: Path) -> repairer.Repaired | None:
    """None if nothing is wrong."""
    with suppress(DamagedStore), open_store(path) as opened:
        if not _verify(opened, None)[1].checkpoints:
            with opened.using():
                if opened.format == catalog.FORMAT:
                    tables.require_readable(opened.db)
            return None
    if live := sorted(live_runs_at(path)):
        raise RewindError(f"The catalog cannot be rebuilt while a run is live. Stop {some(live, 10)} first.")
    repaired = repairer.repair(path)
    with open_store(path) as opened:
        opened.backup.renew(is_repaired=True)
    return repaired


def _repair_lines(repaired: repairer.Repaired) -> Iterator[str]:
    copy = f"Its copy was from {local_time(repaired.copied)}." if repaired.copied else "It had no copy."
    yield f"Rebuilt the catalog, with {len(repaired.runs):,} run(s), and indexed the packs again. {copy}"
    if repaired.kept:
        yield f"The old catalog is in {shown(repaired.kept)}."
    for name, loss in repaired.lost.items():
        what = f"checkpoints {_numbers(loss.checkpoints)} and {loss.rewinds:,} rewind(s)"
        yield f"{name}: lost {'the whole run' if loss.whole_run else what}"
    if not repaired.lost and repaired.copied:
        yield "No checkpoint is known to be lost."


def _mend(store: Store, names: list[str]) -> None:
    """Looking at a workspace stores again what it still has, and records what people have changed in it."""
    store.migrate()
    for run in [_require_idle(store, History(store, name).run) for name in names]:
        if run.settings.directory:
            identity.require_same_directory(store, run)
        if not (run.settings.container or os.path.isdir(run.workspace)):
            continue
        try:
            with closing(LiveRun(run.name, workspace_of(run), store.path)) as live:
                live.despite_damage(lambda: live.commit(live.observe()[0]))
        except WorkspaceBusy:
            raise
        except RewindError as error:
            typer.echo(printable(f"{run.name}: its workspace cannot be read, so it mends nothing. {error}"), err=True)


def _require_idle(store: Store, run: RunRow) -> RunRow:
    if run.name in live_runs(store):
        raise RewindError(f"The run {run.name} is live, so nothing was dropped. Stop it first.")
    require_finished(run, "nothing was dropped")
    return run


def _drop_damaged(store: Store, names: list[str]) -> dict[str, list[int]]:
    # Alone, no run can open meanwhile. All is read again, as a checkpoint may have mended some of it.
    with store.using(alone=True):
        histories, salvage = [History(store, name) for name in names], Salvage(verifier.Inspection(store.objects))
        for history in histories:
            _require_idle(store, history.run)
        return {history.run.name: salvage.drop_damaged(history) for history in histories}


def _damaged_paths(history: History, report: verifier.Report) -> list[str]:
    salvage, paths, visited = Salvage(report.inspection), set[bytes](), set[tuple[bytes, Ref]]()
    with history.store.using():
        for number in report.checkpoints[history.run.name]:
            try:
                snapshot = Snapshot.load(history.store.objects, history.checkpoints[number].files)
            except DamagedStore:
                paths.add(b"")
            else:
                paths.update(salvage.damaged_paths(snapshot.workspace, visited))
    return [shown(path) for path in sorted(paths)]


def _numbers(numbers: list[int]) -> str:
    return some([*map(str, sorted(numbers))], 30) or "none"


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
                for warning in images.release(opened, dropped):
                    typer.echo(warning, err=True)
                for run in dropped:
                    default_path(opened.path, run.name).unlink(missing_ok=True)
        if not dry_run:
            leftovers.sweep(opened)
            collector.collect(opened, lambda: live_runs(opened))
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
