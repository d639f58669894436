"""Gives a copy of a run a workspace of its own. `fork` and `pull` end here."""

import os
import shlex
import time
import uuid
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentrewind._environment.processes.activity import NOTE
from agentrewind._errors import RewindError
from agentrewind._run import moving, opening
from agentrewind._run.environment import Restoration
from agentrewind._run.fork_warnings import warnings
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.memory import require_lesson
from agentrewind._run.portable import PortableRun, has_own_details
from agentrewind._run.rebasing import Rebasing
from agentrewind._sandbox import lock
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.workspace import real_path
from agentrewind._store import blobs, records
from agentrewind._store.records import Cursor, MoveRecord, Record
from agentrewind._store.store import Store
from agentrewind._text import shown

type Destination = str | Container

_LASTING_NOTES = ("step", "follow", "details", "status", "streak", "task", "said")


def fork(store: Store, source: str, number: int, place: Destination, name: str, lesson: str | None) -> list[str]:
    """Returns warnings. The fork has all of the source's checkpoints, under the same numbers."""
    require_lesson(lesson)
    with store.using():
        target, run = History(store, source).checkpoint(number), PortableRun.read(store, source)
        row, harness = run.row, run.row.settings["harness"]
        if harness and target.context is None:
            raise RewindError(f"Checkpoint {number} has no conversation for the agent to go on from.")
        for each in (*row.settings.get("origins", ()), row.workspace):
            if isinstance(place, str) and Path(real_path(place)).is_relative_to(each):
                raise RewindError(f"{shown(place)} is in the original, {shown(each)}, whose rewinds would change it.")
        head = number if row.cursor.head is None else row.cursor.head
        move = MoveRecord(len(run.moves), time.time(), "direct", head, number, lesson, {"by": "fork"})
        notes = {"details": row.cursor.notes.get("details"), NOTE: {"state": _parts(store, target.parts).get("shell")}}
        notes["own_details"] = has_own_details(row)
        if harness:
            notes |= {"step": number, "follow": {"checkpoint": number, "move": move.id, "origin": number}}
        config = {key: value for key, value in row.settings["config"].items() if key != "mirror"}
        cursor = Cursor(head=number, files=target.files, context=target.context, notes=notes)
        settings = row.settings | {"config": config, "inherited_effects": len(run.effects)}
        row = replace(row, id=uuid.uuid4().hex, name=name, cursor=cursor, settings=settings)
        return settle(store, replace(run, row=row, moves=[*run.moves, move]), place, is_here=True)


def require_vacant(store: Store, name: str, place: Destination) -> None:
    opening.require_name(name)
    with store.using():
        for other in records.runs(store.db, "name = ?", name):
            if other.workspace != opening.UNSETTLED or lock.is_live(name, store.path):
                raise RewindError(
                    f"There is already a run called {name} in {shown(store.path)}. "
                    "Use another name or store, or drop that run with `agentrewind gc`."
                )
    if isinstance(place, str):
        opening.require_safe(real_path(place), store.path)
        _require_empty(real_path(place))


def settle(store: Store, run: PortableRun, place: Destination, *, is_here: bool = False) -> list[str]:
    """Registers the run and restores its latest files, and runs nothing. Returns warnings.

    Its objects must be in the store. Unless `is_here`, no path that the run names is read.
    """
    row = run.row
    require_vacant(store, row.name, place)
    if row.cursor.head is None:
        raise RewindError(f"The run {row.name} has no checkpoint yet.")
    place = _matching(row.settings.get("container"), place)
    directory = place if isinstance(place, str) else None
    with store.using():
        rebasing = Rebasing(store, directory and row.workspace, directory or "", is_here=is_here)
        _register(store, run, rebasing, directory)
    # A `gc` that waited for the caller's hold would keep out the connection that restores, and so wait for ever.
    store.let_go()
    is_new = directory is not None and not os.path.exists(directory)
    try:
        if directory:
            _create(directory)
        with closing(LiveRun(row.name, place, store.path, None, moving=True)) as live:
            _restore(live, is_here)
            return [*rebasing.warnings, *warnings(live)]
    except BaseException:
        store.let_go()
        with store.using(), store.commit():
            records.delete_run(store.db, row.id)
        if directory and is_new:
            with suppress(OSError):
                os.rmdir(directory)
        raise


def _matching(saved: dict[str, Any] | None, place: Destination) -> Destination:
    if saved and saved.get("remote"):
        raise RewindError("That run is in a sandbox that only its harness can reach, so it cannot be copied.")
    if isinstance(place, str):
        if saved:
            mounts = [f"--volume=EMPTY_DIRECTORY:{target}" for target in saved["mounts"]]
            start = ["docker", "run", "--detach", "--init", *mounts, saved["image"], "sleep", "infinity"]
            raise RewindError(
                f"That run is in a container. Start a fresh one, as with `{shown(shlex.join(start))}`, "
                "and pass it as --container."
            )
        return real_path(place)
    if not saved:
        raise RewindError("That run is in a directory, so its copy needs an empty directory and no container.")
    return Container(place.name_or_id, saved["paths"], workdir=saved["workdir"], protect=saved["protect"])


def _create(directory: str) -> None:
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise RewindError(f"Cannot create {shown(directory)}: {error.strerror}.") from error


def _require_empty(directory: str) -> None:
    if os.path.lexists(directory) and not (os.path.isdir(directory) and not os.listdir(directory)):
        raise RewindError(f"{shown(directory)} is not an empty directory. Name one that is, or a new one.")


def _register(store: Store, run: PortableRun, rebasing: Rebasing, directory: str | None) -> None:
    """Until `_restore` has ended it is bound to no place, so that nothing goes on from half of its files."""
    row, db = run.row, store.db
    checkpoints = [rebasing.checkpoint(each) for each in run.checkpoints]
    cursor = _latest(store, run, rebasing)
    origins = [each for each in (*row.settings.get("origins", ()), row.workspace) if directory not in (None, each)]
    settings: dict[str, Any] = row.settings | {"protected": [], "origins": origins}
    written: list[Record] = [*checkpoints, *run.moves, *run.effects]
    with store.commit(durable=True):
        for interrupted in records.runs(db, "name = ? AND workspace = ?", row.name, opening.UNSETTLED.encode()):
            records.delete_run(db, interrupted.id)
        if known := records.runs(db, "id = ?", row.id):
            raise RewindError(f"This store has that run already, as {known[0].name}.")
        records.insert_run(db, replace(row, workspace=opening.UNSETTLED, settings=settings, cursor=cursor))
        for each in written:
            records.save(db, row.id, each)
        records.save_image_copies(db, row.id, run.image_copies)


def _latest(store: Store, run: PortableRun, rebasing: Rebasing) -> Cursor:
    """The last instant at which the files, the shell and the context agreed."""
    was = run.row.cursor
    head = run.checkpoints[was.head or 0]
    notes = {key: was.notes[key] for key in _LASTING_NOTES if was.notes.get(key) is not None}
    if isinstance(details := notes.get("details"), dict):
        notes["details"] = {key: value for key, value in details.items() if key != "local"}
    if rebasing.is_here and was.notes.get("own_details"):
        notes["own_details"] = True
    if was.notes.get("acted") and notes.get("step") != head.id:
        notes["acted"] = True
    if was.acting or was.restoring or was.notes.get("acted") or not was.files:
        files, foreign, shell = head.files, [], _parts(store, head.parts).get("shell")
    else:
        files, foreign, shell = was.files, was.foreign, was.notes.get(NOTE, {}).get("state")
    if shell:
        notes[NOTE] = {"state": rebasing.shell(shell)}
    return Cursor(head.id, rebasing.files(files), False, rebasing.spans(foreign), was.context, None, notes)


def _restore(run: LiveRun, is_here: bool) -> None:
    cursor, environment, row = run.cursor, run.environment, run.history.run
    assert cursor.files
    for path in run.sandbox.host_paths:
        _require_empty(path)
    old, new = row.settings.get("container"), run.sandbox.settings
    if old and new:
        moving.require_alike(run.name, old, new)
        if is_here and (old["id"] == new["id"] or old["mounts"].items() & new["mounts"].items()):
            raise RewindError("That container is the original's, or shares a mount with it. Start a fresh one.")
    with run.working():
        present = environment.capture_files(full=True)
        if new:
            # Whatever the container held can be had back, as from any rewind.
            run.commit(cursor, run.draft(Cursor(), present, "present", "the container before", {})[1], durable=True)
        plans = environment.files.plan(present, environment.files.load(cursor.files))
        environment.files.check(plans)
        environment.restore(Restoration(plans, [], []), lambda: None)
        run.commit(replace(cursor, files=environment.capture_files(after=plans)))
        moving.bind(run)


def _parts(store: Store, ref: bytes | None) -> dict[str, Any]:
    return blobs.read_json(store.objects, ref) if ref else {}
