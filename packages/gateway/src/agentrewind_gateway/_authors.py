"""Tells a person's edits from the agent's, though the client never says when it runs a tool."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from stat import S_ISREG

from agentrewind.adapter import Change, Turn
from agentrewind_gateway._processes import Activity, Processes

_SECONDS_OF_A_TICK = 0.02
"""A file's time comes from a coarse clock."""


class Authors:
    """A change is someone else's if no command can have made it, and no file tool that worked names its path."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._out: dict[str, Sequence[str] | None] = {}
        """For each call that the client has, the names of the files that it may write itself. None is any."""
        self._activity: Activity | None = None
        self._is_clear = False
        """Whether nothing of the agent's has written, or started a process, since the files were last read."""
        self._found: list[tuple[Change, set[str]]] = []
        """Each with the calls that may have made it."""

    def restart(self) -> None:
        """Call just before the turn reads the files."""
        self._activity, self._is_clear = self._processes.activity(), True
        self._processes.begin_step()

    def hand_out(self, calls: Mapping[str, Sequence[str] | None]) -> None:
        for call, paths in calls.items():
            links = [os.path.realpath(each) for each in paths or () if each.isprintable()]
            names = [*filter(None, map(os.path.basename, [*(paths or ()), *links]))]
            self._out[call] = names if paths is not None and self._processes.sees_agent else None
        self._processes.expect_commands(bool(self._out))

    def take_back(self, calls: Collection[str] | None = None) -> None:
        """They have their results, or never will. None is all."""
        if gone := self._out.keys() & (self._out if calls is None else calls):
            self._out = {call: names for call, names in self._out.items() if call not in gone}
            self._processes.expect_commands(bool(self._out))
            self._is_clear = False

    def look(self, turn: Turn) -> None:
        """Call it often. While a command works it reads no file, so that no half-built state is saved."""
        earlier, self._activity = self._activity, self._processes.activity()
        # A command that sleeps may be waiting for a daemon, such as Docker's, that writes in its place.
        is_waiting = self._out and self._processes.recent_commands()
        if not earlier or earlier.writes != self._activity.writes or is_waiting or None in self._out.values():
            self._is_clear = False
            return
        if (change := turn.look()) and self._is_clear and _is_innocent(earlier, self._processes.activity(), change):
            changed = [os.path.basename(each) for each in change.paths]
            # A tool's temporary file has the name of the real one in its own.
            named = {call for call, names in self._out.items() if any(a in b for a in names or () for b in changed)}
            self._found.append((change, named))
        self._is_clear = True

    def settle(self, turn: Turn, idle: Collection[str] = ()) -> None:
        """`idle` are the calls that are known to have written nothing."""
        found, self._found = self._found, []
        if others := [change for change, named in found if named.issubset(idle)]:
            turn.disown(others)


def _is_innocent(before: Activity, after: Activity, change: Change) -> bool:
    """An idle server wakes now and then. With no write, it can delete or move a file, but not fill one."""
    is_someone_at_work = any(_was_written(each, before.time - _SECONDS_OF_A_TICK) for each in change.paths)
    return before.writes == after.writes and (before.turns == after.turns or is_someone_at_work)


def _was_written(path: str, since: float) -> bool:
    with suppress(OSError):
        return S_ISREG((status := os.lstat(path)).st_mode) and status.st_size > 0 and status.st_mtime >= since
    return False
