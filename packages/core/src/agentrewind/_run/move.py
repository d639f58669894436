"""Binds a run to a fresh container of the same image or a fresh remote sandbox, and brings its files there."""

import os
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from agentrewind._container_settings import ContainerSettings
from agentrewind._errors import NotFound, RewindError
from agentrewind._run import identity, images, rewind
from agentrewind._run.history import History, find_run
from agentrewind._run.intents import complete_interrupted
from agentrewind._run.live import LiveRun
from agentrewind._run.opening import Opener, WorkspaceBusy
from agentrewind._run.rewind import Request
from agentrewind._sandbox import lock
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.workspace import Workspace
from agentrewind._store import tables
from agentrewind._store.records import MarkRecord
from agentrewind._store.store import Store, StorePath, locate
from agentrewind._text import shown

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource


def move(name: str, place: str | Remote, store: StorePath = None, config: "ConfigSource | None" = None) -> None:
    """`place` is a container's name or id, or a `Remote` for a run that was in one. `config` replaces the run's."""
    path = locate(store)
    with closing(Store(path, create=False)) as opened:
        old = History(opened, name).run.settings.container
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
    relocate(name, fresh, path, Opener(config, rebinds=True))


def relocate(
    name: str, fresh: Container | Remote, store: StorePath, opener: Opener, *, keeps_mounts: bool = True
) -> None:
    """Unless `keeps_mounts`, a mount may have the same path on another machine, and so other files."""
    with closing(LiveRun(name, fresh, store, opener)) as run:
        old, new = run.history.run.settings.container, run.sandbox.settings
        assert new
        if not old or old.get("remote") != new.get("remote"):
            raise RewindError(f"The run {name} is in another kind of workspace, so it cannot move to this one.")
        require_alike(name, old, new)
        if run.state.head is not None:
            # A mount that both containers have has outlived the first, and may hold newer work.
            shared = new.get("mounts", {}).items() & old.get("mounts", {}).items()
            _bring_files(run, [mount for mount, _ in shared if keeps_mounts])
        # Last, so that a move which is cut short can simply be made again.
        bind(run)


def follow(name: str, place: Workspace, store: StorePath, opener: Opener) -> bool:
    """A run whose hosted sandbox has expired goes on in the one that its harness has now. Returns whether it moved."""
    if not isinstance(place, Remote) or not place.get_id:
        return False
    try:
        with closing(Store(locate(store), create=False)) as opened, opened.using():
            run = find_run(opened, name)
    except NotFound:
        return False
    if has_moved := run.workspace != place.name:
        if lock.is_live(name, locate(store)):
            raise WorkspaceBusy(f"The run {name} is live in another sandbox. Wait until its turn has ended.")
        relocate(name, place, store, Opener(opener.config, protected=opener.protected, rebinds=True))
    return has_moved


def follow_in_turn(run: LiveRun) -> bool:
    """The same, at a step boundary."""
    old, new = run.workspace, run.sandbox.replacement()
    if not new:
        return False
    try:
        run.enter_sandbox(new)
        if run.state.head is not None:
            _bring_files(run, [])
        bind(run)
    except BaseException:
        # Otherwise the end of the turn would save all that the new one lacks as deleted.
        run.enter_sandbox(old)
        raise
    run.set_agent_active(True, observe=False)
    return True


def require_alike(name: str, old: ContainerSettings, new: ContainerSettings) -> None:
    if new["workdir"] != old["workdir"]:
        raise RewindError(f"The run {name} works in {shown(old['workdir'])}, not {shown(new['workdir'])}.")
    # `images.recognize` has given the run's id to an image with the same layers.
    if new.get("image") != old.get("image"):
        raise RewindError(
            f"The run {name} refers to the files of the image {shown(old['image'][:19])}, and that container "
            "has another. Start one from that image."
        )


def bind(run: LiveRun) -> None:
    """Makes the place that a run was opened in, to rebind it, its own."""
    row = run.history.run
    settings = replace(row.settings, container=run.sandbox.settings)
    if run.sandbox.is_local:
        settings = identity.bound(settings, run.store, run.workspace, None)
    with run.working():
        images.hold(run.store, run.name, settings.container)
        with run.store.commit(durable=True):
            tables.save_settings(run.store.db, row.id, settings)
            tables.rebind(run.store.db, row.id, os.fsencode(run.workspace))


def _bring_files(run: LiveRun, keep: list[str]) -> None:
    complete_interrupted(run)
    before = run.state
    head = run.history.checkpoint(before.head or 0)
    # What was seen in mid-step, or by an earlier try at this, belongs to no context.
    files = head.files if before.author == "agent" else before.files or head.files
    place = MarkRecord("", head.id, files, head.parts, before.foreign)
    # One use of the store, so that `gc` cannot take what only `before` names.
    with run.working():
        # Otherwise all that the fresh container lacks would count as someone else's change. Not yet committed.
        run.agent_is_active, run.history.run.state = True, replace(before, author="agent")
        try:
            rewind.rewind(run, Request("align", head.id, keep=keep, mark=place, turn=before.turn))
        except BaseException:
            with run.working():
                if not run.state.restoring:
                    run.commit(before)
            raise
        after = replace(run.state, context=before.context, author="others")
        if keep and after.files and before.author == "others":
            # What has changed in a shared mount since the run last looked is someone else's.
            theirs = run.environment.files.goal(after.files, files, keep, ()).snapshot.save(run.store.objects)
            after = replace(after, foreign=(*after.foreign, (files, theirs)))
        run.commit(after)
