"""Probes in the workspace itself. The way back is in the store first, so that a crash ends in the present too."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from agentrewind._environment.environment import Writes
from agentrewind._environment.files import changes, exclusions, times
from agentrewind._environment.files.tree import FILE, PathChange, is_within
from agentrewind._environment.parts import blamed
from agentrewind._environment.processes.probe_commands import Commands
from agentrewind._environment.processes.processes import leaders, named
from agentrewind._errors import RewindError
from agentrewind._plugins import warn
from agentrewind._run.intents import carry_out, complete_interrupted, half_restored
from agentrewind._run.live import LiveRun
from agentrewind._run.probes import leftovers
from agentrewind._run.probes.place import Place
from agentrewind._store import blobs
from agentrewind._store.dropped import is_dropped
from agentrewind._store.objects import Ref
from agentrewind._store.records import CheckpointRecord, Facts, Record, RewindRecord
from agentrewind._store.state import Intent
from agentrewind._text import shown, some


@contextmanager
def in_place(run: LiveRun) -> Iterator[Place]:
    complete_interrupted(run)
    _require_still(run)
    with closing(Commands(run.sandbox, [run.history.run.id, run.sandbox.name], run.withheld)) as commands:
        place = _InPlace(run, commands, run.despite_damage(lambda: _save_present(run)))
        try:
            yield place
        finally:
            place.come_back()


def _require_still(run: LiveRun) -> None:
    activity = run.activity
    if activity.in_use and (running := leaders(activity.shell.other_processes())):
        kind = "services" if any(each.tag for each in running) else "processes"
        raise RewindError(
            f"A probe in place would move the files from under the run's {kind}: "
            f"{activity.shell.secrets.by_name(named(running))}. Stop them first."
        )


def _save_present(run: LiveRun) -> Intent:
    """Beside the run's line: its head, context and turn stay as they are."""
    history, files = run.history, run.environment.files
    head = history.record(history.head or 0)
    state, now = run.observe(full=True)

    def has_present(record: CheckpointRecord) -> bool:
        is_candidate = record is head or (record.kind, record.parent) == ("probe", head.id)
        return (
            is_candidate
            and not is_dropped(record)
            and changes.are_alike(files.trees, *map(files.load, (record.files, now)))
        )

    written: list[Record] = []
    if not (saved := next(filter(has_present, (head, history.checkpoints[-1])), None)):
        saved = run.new_checkpoint(state, "probe")[1]
        # The effects of this step come before the checkpoint that ends it, whose number is now one higher.
        written = [saved, *(replace(each, before=saved.id + 1) for each in history.effects if each.before == saved.id)]
    way_back = RewindRecord(len(history.rewinds), time.time(), "probe", saved.id, head.id, None, Facts())
    intent = Intent(way_back, now, saved.parts, state.foreign, state.turn)
    run.commit(replace(state, restoring=intent), *written, durable=True)
    return intent


class _InPlace(Place):
    def __init__(self, run: LiveRun, commands: Commands, intent: Intent) -> None:
        self.history, self.directory, self.present = run.history, run.workspace, intent.rewind.saved
        self.notes = []
        self._run, self._commands, self._intent = run, commands, intent
        self._placed = intent.files
        """The files as the last command found them."""
        self._overwritten: Path | None = None
        self._moves = 0
        self._busy: set[str] = set()

    def go_to(self, checkpoint: int) -> None:
        run, target = self._run, self.history.checkpoint(checkpoint).files
        with self._moving():
            writes = self._plan(target, full=False)
            run.environment.restore(writes, lambda: None)
            self._placed = run.environment.capture_files(covering=target, after=writes.files)
            run.commit(replace(run.state, files=self._placed))

    def come_back(self) -> None:
        run = self._run
        with self._moving():
            try:
                writes = run.despite_damage(lambda: self._plan(self._intent.files, full=True))
            except RewindError as error:
                raise half_restored(run, error) from error
            carry_out(run, writes, self._intent, earlier=self._intent)
        if self._busy:
            self.notes.append(f"Another program was using these, so they did not move: {some(sorted(self._busy), 5)}.")
        if self._overwritten:
            self.notes.append(f"Files that were written meanwhile went back. Copies are in {shown(self._overwritten)}.")
        for note in self.notes:
            warn(run.name, note)

    @contextmanager
    def _moving(self) -> Iterator[None]:
        self._moves += 1
        try:
            with self._run.working():
                yield
        finally:
            self._run.environment.files.release()

    def _plan(self, target: Ref, *, full: bool) -> Writes:
        run, files = self._run, self._run.environment.files
        for _ in range(2):
            now = run.observe(full=full, covering=target)[1]
            run.commit(replace(run.state, files=now))
            writes = run.environment.plan_files(now, files.goal(now, target, (), ()))
            # A database may have had a commit before it was locked.
            if not writes.is_volatile:
                break
        self._busy.update(files.label(path) for path in writes.usages[0].busy)
        with blamed("The files that were written during the probe could not be set aside"):
            self._set_aside(changes.between(files.trees, files.load(self._placed), files.load(now)), now, writes)
        return writes

    def _set_aside(self, written: list[PathChange], now: Ref, writes: Writes) -> None:
        """On this machine, what the command wrote cannot be told from what a person saved meanwhile."""
        run, files = self._run, self._run.environment.files
        tops = [os.fsencode(each) for each in exclusions.host_directories(run.sandbox).values()]
        is_output = partial(times.is_output, files.trees, files.load(now).workspace)
        going = {change.path for change in writes.files[0].changes}
        edits = [
            PathChange(path, None, new)
            for path, _, new in written
            if new and new.kind == FILE and path in going and not is_output(path)
            if any(is_within(os.path.join(run.sandbox.root, path), top) for top in tops)
        ]
        for path, _, entry in files.contents(edits):
            assert entry
            self._overwritten = self._overwritten or leftovers.directory_for_overwritten(
                run.store.path, self.history.run.id
            )
            copy = self._overwritten / str(self._moves) / os.fsdecode(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("wb") as file:
                file.writelines(blobs.read(run.store.objects, entry.ref))
