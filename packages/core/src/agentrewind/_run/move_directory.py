"""Binds a run to the directory that its project is in now. No file there changes."""

import os
from contextlib import closing, suppress
from dataclasses import replace

from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._errors import DamagedStore, RewindError
from agentrewind._run import identity, opening
from agentrewind._run.copies.rebasing import Rebasing
from agentrewind._run.history import History, find_run
from agentrewind._sandbox import lock
from agentrewind._sandbox.paths import within
from agentrewind._sandbox.workspace import reach, real_path
from agentrewind._store import blobs, dropped, tables
from agentrewind._store.objects import Objects, Ref
from agentrewind._store.records import MarkRecord, Record
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store
from agentrewind._text import shown


def move_directory(store: Store, name: str, named: str) -> str:
    """Returns the directory's real path."""
    old, new = opening.require_settled(History(store, name).run).workspace, real_path(named)
    if new != old and not os.path.isdir(new):
        raise RewindError(f"{shown(named)} is not a directory. The run {name} is in one, so name where that is now.")
    if lock.is_live(name, store.path):
        raise RewindError(f"The run {name} is live. Stop it first.")
    opening.require_safe(new, store.path)
    store.migrate()
    with closing(reach(new)) as sandbox:
        held = opening.lock_workspace(sandbox, name, store.path)
    try:
        with store.using():
            run = find_run(store, name)
            if new != old:
                rebase(store, run, new)
            with store.commit(durable=True):
                settings = identity.bound(replace(run.settings, directory=None, link=None), store, new, named)
                tables.save_settings(store.db, run.id, settings)
                tables.rebind(store.db, run.id, os.fsencode(new))
    finally:
        held.release()
    return new


def _is_worktree(objects: Objects, snapshots: list[Ref | None]) -> bool:
    """By the first that can be read. Damage must not bar the move, as the workspace may be what mends it."""
    for ref in filter(None, snapshots):
        with suppress(DamagedStore):
            return bool(Snapshot.load(objects, ref).worktree)
    return False


def rebase(store: Store, run: RunRow, new: str) -> None:
    """So that the shell does not start at the old path, and what was protected there still is."""
    old, state, objects, db = run.workspace, run.state, store.objects, store.db
    saved = History(store, run.name).checkpoints
    if _is_worktree(objects, [state.files, *(each.files for each in reversed(saved) if not dropped.is_dropped(each))]):
        raise RewindError(
            f"The run {run.name} is in a linked git worktree, and its checkpoints hold git's record of the old path. "
            "Move the directory back, or go on in a new one with `agentrewind fork`."
        )
    shell = Rebasing(store, old, new, is_here=True).shell

    def parts(ref: Ref | None) -> Ref | None:
        try:
            states = blobs.read_json(objects, ref) if ref else {}
        except DamagedStore:
            return ref
        return blobs.put_json(objects, states | {"shell": shell(states["shell"])}) if "shell" in states else ref

    keys = db.execute("SELECT key FROM records WHERE run = ? AND kind = ?", (run.id, MarkRecord.KIND)).fetchall()
    marks = [replace(mark, parts=parts(mark.parts)) for (key,) in keys if (mark := tables.load_mark(db, run.id, key))]
    checkpoints = [replace(each, parts=parts(each.parts)) for each in saved]
    records: list[Record] = [*marks, *checkpoints]
    state = replace(
        state,
        shell=state.shell and replace(state.shell, changes=shell(state.shell.changes)),
        restoring=state.restoring and replace(state.restoring, parts=parts(state.restoring.parts)),
    )
    with store.commit():
        for record in records:
            tables.save(db, run.id, record)
        tables.save_state(db, run.id, state)
    run.settings = replace(
        run.settings,
        protected=tuple(new + path[len(old) :] if within(path, old) else path for path in run.settings.protected),
        origins=tuple(each for each in dict.fromkeys((*run.settings.origins, old)) if each != new),
    )
