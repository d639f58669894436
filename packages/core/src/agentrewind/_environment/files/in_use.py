"""Which of a plan's files other programs are using, and what a rewind does about each."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from agentrewind._environment.files.plan import Plan
from agentrewind._environment.files.tree import FILE, PathChange, is_directory, is_within, join
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest import sqlite
from agentrewind._sandbox.guest.holders import Holder, Holders, Survey
from agentrewind._sandbox.sandbox import Sandbox, SandboxLost, later
from agentrewind._text import clip, shown, some


@dataclass(frozen=True)
class Occasion:
    """When a plan is made."""

    stoppable: Callable[[], Collection[int]] = tuple
    """Gives the run's processes, if they are yet to be stopped."""
    is_last: bool = False
    """Whether the restore follows, so that databases are locked from now on."""


@dataclass
class Usage:
    spared: dict[bytes, str] = field(default_factory=dict)
    """What must be left as it is, and why."""
    busy: dict[bytes, str] = field(default_factory=dict)
    """Those of them that a program is using, and which. A database counts once."""
    in_place: set[bytes] = field(default_factory=set)
    own_writers: set[Holder] = field(default_factory=set)
    is_volatile: bool = False
    """Whether the files may have changed since they were read, by a program that has now ended or is locked out."""


class InUse:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._holders: dict[bytes, Holders] = {}
        self._seen: set[tuple[bytes, bytes]] = set()

    def release(self) -> None:
        """Let other programs at the databases again."""
        has_locked = bool(self._seen)
        self._seen.clear()
        while self._holders:
            closed = later(self._holders.popitem()[1].close)
            with suppress(SandboxLost):
                if has_locked:
                    closed()

    def usage(self, plan: Plan, torn: Collection[bytes], locks: dict[bytes, bytes], occasion: Occasion) -> Usage:
        """`torn` were changing when the goal was saved. `locks` are git's, each with its git directory."""
        changes = {
            change.path: change
            for change in plan.changes
            if (change.old and change.old.kind == FILE) or sqlite.main_file(change.path) != change.path
        }
        usage = Usage()
        if not (changes or locks):
            return usage
        if plan.location not in self._holders:
            self._holders[plan.location] = self._sandbox.load_in_helper(Holders, plan.location)
        holders = self._holders[plan.location]
        if locks:
            self._respect_git(plan, holders.gits_at_work(list(locks), self._sandbox.root), locks, occasion, usage)
        survey = holders.survey(list(changes), occasion.is_last)
        for path, found in survey.holders.items():
            usage.own_writers.update(each for each in found if each.pid in occasion.stoppable())
            if others := [each for each in found if each.pid not in occasion.stoppable()]:
                usage.spared[path] = usage.busy[sqlite.main_file(path)] = f"in use by {self._named(others)}"
        for main in set(map(sqlite.main_file, torn)).intersection(survey.databases):
            if (entry := changes.get(main)) is None or entry.old:
                reason = "a database that was being written at that checkpoint, whose copy may be corrupt"
                usage.spared = dict.fromkeys(sqlite.all_files(main), reason) | usage.spared
        _place(changes, survey, usage)
        databases = {(plan.location, main) for main in survey.databases if main not in usage.spared}
        usage.is_volatile |= not databases <= self._seen
        self._seen |= databases if occasion.is_last else set()
        return usage

    def open_databases(self, is_saved: Callable[[bytes], bool]) -> dict[bytes, str]:
        """In the workspace, each with who is using it."""
        with closing(self._sandbox.load_in_helper(Holders, self._sandbox.root)) as holders:
            survey = holders.survey([*filter(is_saved, holders.open_paths())], False)
        return {main: self._named(found) for main in survey.databases if (found := survey.holders.get(main))}

    def _respect_git(
        self, plan: Plan, gits: list[Holder] | None, locks: dict[bytes, bytes], occasion: Occasion, usage: Usage
    ) -> None:
        """With no git at work the locks are stale, and go. None means that one has just finished."""
        usage.is_volatile = gits is None
        usage.own_writers.update(each for each in gits or () if each.pid in occasion.stoppable())
        others = [each for each in gits or () if each.pid not in occasion.stoppable()]
        for lock, directory in locks.items() if others or gits is None else ():
            usage.spared[lock] = "git's own lock"
            inside = (each for each in plan.changes if is_within(each.path, directory) and each.path not in locks)
            if others and any(not is_directory(each.new or each.old) for each in inside):
                raise RewindError(
                    f"Git is at work: {self._named(others)} may hold {shown(join(plan.location, lock))}. "
                    "Nothing was changed. Let it finish, or delete the lock if no git is running, then rewind again."
                )

    def _named(self, holders: Sequence[Holder]) -> str:
        return some(list(dict.fromkeys(map(self._name, holders))), 3)

    def _name(self, holder: Holder) -> str:
        if not holder.pid:
            return "a process that cannot be seen from here"
        if self._sandbox.is_local and holder.pid == os.getpid():
            return f"the agent's own program (process {holder.pid})"
        # Its arguments may hold someone's secrets.
        return f"{shown(clip(os.path.basename(holder.command.partition(' ')[0]), 60))} (process {holder.pid})"


def _place(changes: dict[bytes, PathChange], survey: Survey, usage: Usage) -> None:
    for path in changes.keys() & survey.in_place:
        new = changes[path].new
        if new and new.kind == FILE and not new.link and path not in survey.read_only:
            usage.in_place.add(path)
        elif path in survey.mounted:
            usage.spared[path] = "a file that is mounted there"
