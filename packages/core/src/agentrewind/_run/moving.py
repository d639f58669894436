"""Binds a run to a fresh container of the same image or a fresh remote sandbox, and brings its files there."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from agentrewind._errors import RewindError
from agentrewind._run import rewinding
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.rewinding import Request
from agentrewind._sandbox import lock
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._store import records
from agentrewind._store.records import MarkRecord
from agentrewind._store.store import Store, StorePath, locate
from agentrewind._text import shown


def move(name: str, place: str | Remote, store: StorePath = None) -> None:
    """`place` is a container's name or id, or a `Remote` for a run that was in one."""
    path = locate(store)
    with closing(Store(path, create=False)) as opened:
        old = History(opened, name).run.settings.get("container")
    if not old or old.get("remote", False) != isinstance(place, Remote):
        kind = "a remote sandbox" if isinstance(place, Remote) else "a container"
        raise RewindError(f"The run {name} is not in {kind}, so it cannot move to one.")
    if lock.is_live(name, path):
        raise RewindError(f"The run {name} is live. Stop it first.")
    fresh = (
        Container(place, old["paths"], workdir=old["workdir"], protect=old["protect"])
        if isinstance(place, str)
        else place
    )
    with closing(LiveRun(name, fresh, path, None, moving=True)) as run:
        new = run.sandbox.settings or {}
        require_alike(name, old, new)
        if run.cursor.head is not None:
            # A mount that both containers have has outlived the first, and may hold newer work.
            _bring_files(run, [mount for mount, _ in new.get("mounts", {}).items() & old.get("mounts", {}).items()])
        # Last, so that a move which is cut short can simply be made again.
        bind(run)


def require_alike(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    if new["workdir"] != old["workdir"]:
        raise RewindError(f"The run {name} works in {shown(old['workdir'])}, not {shown(new['workdir'])}.")
    if new.get("image") != old.get("image"):
        raise RewindError(
            f"The run {name} refers to the files of the image {shown(old['image'][:19])}, and that container "
            "has another. Start one from that image."
        )


def bind(run: LiveRun) -> None:
    """Makes the place where a run is `moving` its own."""
    row = run.history.run
    with run.working(), run.store.commit(durable=True):
        if run.sandbox.settings:
            records.save_settings(run.store.db, row.id, row.settings | {"container": run.sandbox.settings})
        records.rebind(run.store.db, row.id, os.fsencode(run.workspace))


def _bring_files(run: LiveRun, keep: list[str]) -> None:
    rewinding.complete_interrupted(run)
    before = run.cursor
    head = run.history.checkpoint(before.head or 0)
    # What was seen in mid-step, or by an earlier try at this, belongs to no context.
    files = head.files if before.acting else before.files or head.files
    # Otherwise all that the fresh container lacks would count as someone else's change.
    run.commit(replace(before, acting=True))
    place = MarkRecord("", head.id, files, head.parts, before.foreign)
    rewinding.rewind(run, Request("align", head.id, keep=keep, mark=place, run_notes=before.notes))
    after = replace(run.cursor, context=before.context)
    with run.working():
        if keep and after.files and not (before.acting or before.notes.get("busy")):
            # What has changed in a shared mount since the run last looked is someone else's.
            theirs = run.environment.files.goal(after.files, files, keep, ()).snapshot.save(run.store.objects)
            after.foreign = [*after.foreign, [files, theirs]]
        run.commit(after)
