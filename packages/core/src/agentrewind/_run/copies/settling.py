"""Registers a copy of a run and restores its files in a new place. `fork` and `pull` end here."""

import os
import shlex
from contextlib import closing, suppress
from dataclasses import replace

from agentrewind._container_settings import ContainerSettings
from agentrewind._environment.environment import Writes
from agentrewind._errors import RewindError
from agentrewind._run import move, opening
from agentrewind._run.copies.portable import PortableRun
from agentrewind._run.copies.rebasing import Rebasing
from agentrewind._run.copies.warnings import warnings
from agentrewind._run.live import LiveRun
from agentrewind._run.opening import Opener
from agentrewind._sandbox import lock
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.workspace import real_path
from agentrewind._store import blobs, tables
from agentrewind._store.dropped import is_dropped
from agentrewind._store.records import CheckpointRecord, Record
from agentrewind._store.state import ContextDue, RunState, ShellState, TurnState
from agentrewind._store.store import Store
from agentrewind._text import shown

type Destination = str | Container


def require_vacant(store: Store, name: str, place: Destination) -> None:
    opening.require_name(name)
    with store.using():
        for other in tables.runs(store.db, "name = ?", name):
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
    if row.state.head is None:
        raise RewindError(f"The run {row.name} has no checkpoint yet.")
    place = _matching(row.settings.container, place)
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
        with closing(LiveRun(row.name, place, store.path, Opener(rebinds=True))) as live:
            _restore(live, is_here)
            return [*rebasing.warnings, *warnings(live)]
    except BaseException:
        store.let_go()
        with store.using(), store.commit():
            tables.delete_run(store.db, row.id)
        if directory and is_new:
            with suppress(OSError):
                os.rmdir(directory)
        raise


def _matching(saved: ContainerSettings | None, place: Destination) -> Destination:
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
    state = _latest(store, run, rebasing)
    settings = replace(
        row.settings,
        protected=(),
        origins=tuple(each for each in (*row.settings.origins, row.workspace) if directory not in (None, each)),
        details={key: value for key, value in row.settings.details.items() if key != "local"},
        details_were_pulled=row.settings.details_were_pulled or not rebasing.is_here,
    )
    written: list[Record] = [*checkpoints, *run.rewinds, *run.effects]
    with store.commit(durable=True):
        for interrupted in tables.runs(db, "name = ? AND workspace = ?", row.name, opening.UNSETTLED.encode()):
            tables.delete_run(db, interrupted.id)
        if known := tables.runs(db, "id = ?", row.id):
            raise RewindError(f"This store has that run already, as {known[0].name}.")
        tables.insert_run(db, replace(row, workspace=opening.UNSETTLED, settings=settings, state=state))
        for each in written:
            tables.save(db, row.id, each)
        tables.save_image_copies(db, row.id, run.image_copies)


def _latest(store: Store, run: PortableRun, rebasing: Rebasing) -> RunState:
    """The last instant at which the files, the shell and the context agreed."""
    was, turn = run.row.state, run.row.state.turn
    head = run.checkpoints[was.head or 0]
    if was.author == "agent" or was.restoring or turn.phase != "saved" or not was.files:
        files, foreign, shell = head.files, was.foreign[:0], shell_at(store, head)
    else:
        files, foreign, shell = was.files, was.foreign, was.shell.changes if was.shell else {}
    if files == head.files and is_dropped(head):
        raise RewindError(
            f"The latest checkpoint of {run.row.name} was dropped. Checkpoint or rewind the original first."
        )
    return RunState(
        head=head.id,
        context=was.context,
        files=rebasing.files(files),
        foreign=rebasing.spans(foreign),
        shell=ShellState(rebasing.shell(shell)) if shell else None,
        turn=TurnState(
            ending=turn.ending,
            step=turn.step,
            # A checkpoint taken by hand in mid-step is ahead of its context.
            phase="saved" if turn.phase == "saved" or turn.step == head.id else "tools ended",
            pending=turn.pending if isinstance(turn.pending, ContextDue) else None,
            said=turn.said,
            task=turn.task,
            budget=turn.budget,
            failures=turn.failures,
        ),
    )


def _restore(run: LiveRun, is_here: bool) -> None:
    state, environment, row = run.state, run.environment, run.history.run
    assert state.files
    for path in run.sandbox.host_paths:
        _require_empty(path)
    old, new = row.settings.container, run.sandbox.settings
    if old and new:
        move.require_alike(run.name, old, new)
        if is_here and (old["id"] == new["id"] or old["mounts"].items() & new["mounts"].items()):
            raise RewindError("That container is the original's, or shares a mount with it. Start a fresh one.")
    with run.working():
        present = environment.capture_files(full=True)
        if new:
            # Whatever the container held can be had back, as from any rewind.
            _, before = run.new_checkpoint(RunState(files=present), "present", "the container before")
            run.commit(state, before, durable=True)
        plans = environment.files.plan(present, environment.files.load(state.files))
        environment.files.check(plans)
        environment.restore(Writes(plans), lambda: None)
        run.commit(replace(state, files=environment.capture_files(after=plans)))
        move.bind(run)


def shell_at(store: Store, checkpoint: CheckpointRecord) -> dict[str, str | None]:
    return dict(blobs.read_json(store.objects, checkpoint.parts).get("shell", {})) if checkpoint.parts else {}
