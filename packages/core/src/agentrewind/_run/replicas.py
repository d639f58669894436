"""Takes a run over from another replica: the claim, then its record, then its files."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agentrewind._errors import NotFound, RewindError
from agentrewind._plugins import warn
from agentrewind._run import identity, mirroring, move, move_directory, opening
from agentrewind._run.intents import complete_interrupted
from agentrewind._run.live import LiveRun
from agentrewind._run.opening import UNSETTLED, Opener
from agentrewind._sandbox import lock
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.workspace import Workspace, reach, real_path
from agentrewind._store import tables
from agentrewind._store.objects import Ref
from agentrewind._store.state import DirectoryId, RunRow
from agentrewind._store.store import Store, StorePath, locate
from agentrewind._text import shown, some

if TYPE_CHECKING:
    from agentrewind._config import RewindConfig

_LISTED = 5


@dataclass(frozen=True)
class Expected:
    """The conversation has had turns in a run of this name."""

    run_id: str | None


@contextmanager
def taken_over(
    name: str, workspace: Workspace, store: StorePath, opener: Opener, expected: Expected | None = None
) -> Iterator[tuple[Opener, mirroring.Replica | None]]:
    """Open the `LiveRun` inside this, with what it gives. Without `replicas` it does nothing."""
    opening.require_name(name)
    path, given = locate(store), opening.loaded(opener.config)
    opener = replace(opener, config=given, protected=tuple(opener.protected))
    before = _saved(path, name) if not given or given.replicas else None
    if not (config := _with_replicas(given, before, opener)):
        yield opener, None
        return
    directory = None if isinstance(workspace, Container | Remote) else real_path(workspace)
    if directory:
        opening.require_safe(directory, path)
        mirroring.plugin().require_outside(config.mirror or "", name, [directory])
    if lock.is_live(name, path):
        raise opening.WorkspaceBusy(f"The run {name} is live on this machine. Wait until its turn has ended.")
    replica = mirroring.plugin().claim(path, name, before.id if before else None, config)
    try:
        if not replica.fetch(directory) and expected and not (before and expected.run_id in (None, before.id)):
            # A run that began here would take its name in the mirror, and then its place on every replica.
            raise RewindError(
                f"This conversation's run {name} is in neither this store nor the mirror, so nothing was run. Use "
                f"`agentrewind push {name} {config.mirror}` on the machine that has it. If none has, start a new "
                "conversation."
            )
        if row := _saved(path, name):
            replica.require_claim()
            mover = Opener(config, protected=opener.protected, rebinds=True)
            if isinstance(workspace, Container | Remote):
                # A hosted sandbox is followed as it is without replicas.
                is_hosted = isinstance(workspace, Remote) and workspace.get_id
                if not is_hosted and row.workspace != _name_of(workspace, config):
                    had_last_turn = before is not None and before.state.files == row.state.files
                    move.relocate(name, workspace, path, mover, keeps_mounts=config.shared_workspace or had_last_turn)
            else:
                _enter(row, real_path(workspace), path, mover, before.state.files if before else None)
        yield opener, replica
    except BaseException:
        with suppress(RewindError):
            replica.close(0)
        raise


def _saved(store: Path, name: str) -> RunRow | None:
    with suppress(NotFound), closing(Store(store, create=False)) as opened, opened.using():
        return next(iter(tables.runs(opened.db, "name = ?", name)), None)
    return None


def _with_replicas(given: "RewindConfig | None", saved: RunRow | None, opener: Opener) -> "RewindConfig | None":
    """The config, if it asks for them. A pulled run's is a stranger's until the run is resumed."""
    if given:
        return given if given.replicas else None
    if saved and saved.settings.config.get("replicas") and (opener.harness or not saved.settings.is_unvetted):
        return opening.loaded(saved.settings.config)
    return None


def _name_of(place: Container | Remote, config: "RewindConfig") -> str:
    if isinstance(place, Remote):
        return place.name
    with closing(reach(place, config.helper_python)) as sandbox:
        return sandbox.name


def _enter(row: RunRow, directory: str, store: Path, mover: Opener, last_seen: Ref | None) -> None:
    """`last_seen` is what was in the directory when this replica last had the run."""
    if row.settings.container:
        raise RewindError(f"The run {row.name} is in a sandbox, so it cannot go on in {shown(directory)}.")
    found = identity.identify(directory)
    if row.workspace == directory and found and row.settings.directory in (None, found):
        return
    try:
        os.makedirs(directory, exist_ok=True)
    except OSError as error:
        raise RewindError(f"Cannot create {shown(directory)}: {error.strerror}.") from error
    if row.workspace != UNSETTLED:
        with closing(Store(store)) as opened, opened.using():
            if row.workspace != directory:
                move_directory.rebase(opened, row, directory)
            _unbind(opened, row, row.settings.directory)
    with closing(LiveRun(row.name, directory, store, mover)) as run:
        complete_interrupted(run)
        if run.state.files:
            with run.working():
                present = run.environment.capture_files()
                is_same = _is_same(run.config, row.settings.directory, found)
                if not (is_same and _is_newer(run, present, last_seen)):
                    _refresh(run, run.state.files, displaces_others=not is_same)
        move.bind(run)


def _is_same(config: "RewindConfig", was: DirectoryId | None, now: DirectoryId | None) -> bool:
    """Whether the last turn seems to have worked in this very directory."""
    if config.shared_workspace is not None:
        return config.shared_workspace and now is not None
    if not was or not now:
        return False
    # Not every machine is told when a directory was made.
    return was.inode == now.inode and (was.born == now.born or not (was.born and now.born))


def _is_newer(run: LiveRun, present: Ref, last_seen: Ref | None) -> bool:
    """Whether whatever differs in that directory was changed after the last turn."""
    # Machines that were made from one image agree on inodes too. But no person puts back every file's time.
    earlier = (last_seen, *(each.files for each in run.history.checkpoints))
    is_past = present in earlier and not run.config.shared_workspace
    return present == run.state.files or not (is_past or _is_empty(run, present))


def _is_empty(run: LiveRun, files: Ref) -> bool:
    return not run.environment.files.trees.listing(run.environment.files.load(files).workspace)


def _refresh(run: LiveRun, wanted: Ref, *, displaces_others: bool) -> None:
    """Save what this replica's directory holds, and put the run's latest files there."""
    environment, state = run.environment, run.state
    _unbind(run.store, run.history.run, None)
    # What an earlier turn left running here has missed the turns since.
    environment.stop_processes(None)
    present = environment.capture_files(full=True)
    try:
        goal = environment.files.goal(present, wanted, (), ())
        writes = environment.plan_files(present, goal)
        if spared := [path for usage in writes.usages for path in usage.spared]:
            raise RewindError(
                f"Another program is using {some(environment.files.names(spared), _LISTED)} in {shown(run.workspace)}, "
                f"so this replica cannot bring its copy of {run.name} up to date. Stop that, or exclude the files."
            )
        is_kept = _is_empty(run, present) or any(each.files == present for each in run.history.checkpoints)
        if (differs := environment.files.changed(present, wanted)[0]) and displaces_others:
            _unbind_others(run)
        if differs and not is_kept:
            saved, written = run.aside(replace(state, files=present, foreign=()), "a replica's outdated workspace")
            run.commit(state, *written, durable=True)
            warn(run.name, f"{shown(run.workspace)} was out of date. What was there is checkpoint {saved.id}.")
        environment.restore(writes, lambda: None)
        run.commit(replace(state, files=environment.capture_files(after=writes.files)))
        for remark in goal.notes:
            warn(run.name, remark)
    finally:
        environment.files.release()


def _unbind_others(run: LiveRun) -> None:
    """Or their next turns would take this run's files for a person's edits of their own."""
    for other in tables.runs(run.store.db, "workspace = ? AND id != ?", os.fsencode(run.workspace), run.history.run.id):
        if other.settings.config.get("replicas") and not other.settings.config.get("shared_workspace"):
            _unbind(run.store, other, None)


def _unbind(store: Store, run: RunRow, home: DirectoryId | None) -> None:
    """So that what is cut short from here on is done again. `home` is a directory that still has the run's files."""
    run.settings = replace(run.settings, directory=home)
    with store.commit(durable=True):
        tables.save_settings(store.db, run.id, run.settings)
        tables.rebind(store.db, run.id, UNSETTLED.encode())
