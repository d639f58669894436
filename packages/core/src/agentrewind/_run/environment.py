"""The files and every other part, saved and restored as one."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from agentrewind._environment.files.contents import Progress
from agentrewind._environment.files.files import Files, FileSettings
from agentrewind._environment.files.plan import Plan
from agentrewind._environment.files.root import ScanSettings
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.processes.activity import Activity
from agentrewind._errors import RewindError
from agentrewind._hooks import Part
from agentrewind._patterns import to_rules
from agentrewind._plugins import emit, manager
from agentrewind._run import opening
from agentrewind._run.history import History
from agentrewind._run.values import require_json
from agentrewind._sandbox import lock
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._sandbox.workspace import reach
from agentrewind._store import blobs
from agentrewind._store.objects import Ref
from agentrewind._text import shown

if TYPE_CHECKING:
    from agentrewind._config import RewindConfig

_SECONDS_BETWEEN_REPORTS = 3
_PROCESSES = "processes"


@dataclass
class Restoration:
    """A restore that has passed its checks."""

    plans: list[Plan]
    parts: list[tuple[Part, Any, Any]]
    """Each part that differs, with its present state and the one to restore."""
    notes: list[str]


class RolledBack(RewindError):
    pass


def _files_of(history: History, sandbox: Sandbox, config: "RewindConfig", progress: Progress) -> Files:
    run = history.run
    rules = [*to_rules(config.exclude), *sandbox.rules([*run.settings["protected"], str(lock.directory())])]
    fresh = config.mtimes == "fresh" if config.mtimes else bool(config.exclude)
    scan = ScanSettings(config.max_files, config.max_bytes, config.journal)
    return Files(history.store, run.id, sandbox, FileSettings(rules, fresh, scan), progress)


@contextmanager
def readers_files(history: History) -> Iterator[Files]:
    """For looking at the workspace of a run without holding it. What this captures is never committed."""
    from agentrewind._config import load_config

    config = load_config(history.run.settings["config"] | {"journal": False})
    with closing(reach(opening.workspace_of(history.run))) as sandbox:
        yield _files_of(history, sandbox, config, lambda *_: None)


class Environment:
    def __init__(self, history: History, sandbox: Sandbox, config: "RewindConfig", activity: Activity) -> None:
        self._activity = activity
        self._store = history.store
        self._run = history.run.name
        self._next_report = 0.0
        self.files = _files_of(history, sandbox, config, self._report)
        with _blamed("A plugin could not name its parts"):
            found = manager().hook.agentrewind_parts(run=self._run, workspace=sandbox.name)
        self._parts: dict[str, Part] = {activity.shell.name: activity.shell}
        for part in (part for parts in found for part in parts):
            if part.name in (activity.shell.name, _PROCESSES):
                raise RewindError(f"A plugin provides a part called {part.name}, as AgentRewind does. Rename it.")
            if self._parts.setdefault(part.name, part) is not part:
                raise RewindError(f"Two plugins provide a part called {part.name}. Rename or remove one.")

    def capture_files(self, *, full: bool = False, covering: Ref | None = None, after: Sequence[Plan] = ()) -> Ref:
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        with self._activity.watch() as mapped:
            if mapped:
                self.files.distrust(mapped)
            return self.files.capture(full=full, covering=covering, after=after)

    def capture_parts(self) -> Ref | None:
        states = {}
        for name, part in self._parts.items():
            with _blamed(f"The part {name} could not be saved"):
                states[name] = part.capture()
                require_json(states[name])
        if not states[self._activity.shell.name]:
            del states[self._activity.shell.name]
        if processes := self._activity.capture():
            states[_PROCESSES] = processes
        return blobs.put_json(self._store.objects, states) if states else None

    def pause(self, goal_parts: Ref | None) -> dict[str, list[str]]:
        """Stop what must not run during a restore. Returns what the memory says about it."""
        return self._activity.pause(self._states(goal_parts).get(_PROCESSES)) if self._activity.in_use else {}

    def check(self, files: Ref, parts: Ref | None, goal: Snapshot, goal_parts: Ref | None) -> Restoration:
        restoration = Restoration(self.files.plan(files, goal), [], [])
        self.files.check(restoration.plans)
        present, wanted = self._states(parts), self._states(goal_parts)
        for name in wanted.keys() - present.keys() - {_PROCESSES}:
            raise RewindError(f"The checkpoint holds the part {name}, whose plugin is not loaded. Install it.")
        for name, part in self._parts.items():
            if name not in wanted:
                restoration.notes.append(f"The part {name} was not saved then, and stays as it is.")
            elif _canonical(wanted[name]) != _canonical(present[name]):
                with _blamed(f"The part {name} cannot be restored, so nothing was changed"):
                    part.check(wanted[name])
                restoration.parts.append((part, present[name], wanted[name]))
        return restoration

    def restore(self, restoration: Restoration, on_rolled_back: Callable[[], None]) -> None:
        """All or nothing. If the way back fails too, `on_rolled_back` is not called."""
        undo: list[Callable[[], None]] = []
        try:
            for restore in self.files.restores(restoration.plans):
                undo.append(restore.roll_back)
                with _blamed("A file could not be restored"):
                    restore.run()
            for part, present, wanted in restoration.parts:
                undo.append(partial(_put_back, part, present))
                with _blamed(f"The part {part.name} could not be restored"):
                    part.restore(wanted)
        except BaseException as error:
            with _blamed(f"{str(error) or 'The rewind was interrupted.'} Going back failed too"):
                for step in reversed(undo):
                    step()
            on_rolled_back()
            if isinstance(error, RewindError):
                raise RolledBack(f"{error} Everything is as it was before the rewind.") from error
            raise

    def _states(self, ref: Ref | None) -> dict[str, Any]:
        """A shell that is not mentioned was as it started."""
        return {self._activity.shell.name: {}, **(blobs.read_json(self._store.objects, ref) if ref else {})}

    def _report(self, done: int, total: int) -> None:
        if (now := time.monotonic()) >= self._next_report:
            self._next_report = now + _SECONDS_BETWEEN_REPORTS
            emit("progress", self._run, done=done, total=total)


def _canonical(state: Any) -> str:
    """Python's own equality takes 1 for True."""
    return json.dumps(state, sort_keys=True)


def _put_back(part: Part, state: Any) -> None:
    """A part that failed before it changed anything would most likely fail again, and has no need to."""
    with suppress(Exception):
        if _canonical(part.capture()) == _canonical(state):
            return
    part.restore(state)


@contextmanager
def _blamed(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and isinstance(error.filename, bytes | str):
            cause = f"{shown(error.filename)}: {error.strerror}"
        else:
            cause = str(error) or type(error).__name__
        raise RewindError(f"{what}: {cause.rstrip('.')}.") from error
