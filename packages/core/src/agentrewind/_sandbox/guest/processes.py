"""Finds the processes that carry a run's mark, and holds them still.

The mark is a number in the soft limit on file locks. Linux ignores that limit, every child inherits it, `env -i`
does not clear it, and anyone can read it. `su` and `sudo` reset it, so a variable and descent count too.
"""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from agentrewind._sandbox.guest import procfs

VARIABLE = "AGENTREWIND_MARK"
TAGS = 1 << 16
"""A run has this many marks in a row: the first for its commands, then one for each service."""

_MARKS = (
    ("limits", re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)),
    ("environ", re.compile(rb"(?:^|\0)" + VARIABLE.encode() + rb"=(\d{1,20})\0")),
)
_SECONDS_TO_HOLD = 2
_SECONDS_TO_DIE = 10
_SECONDS_BETWEEN_LOOKS = 0.005
_WATCHDOG = 'trap "" HUP INT TERM; while read -r line; do held=$line; done; [ -z "$held" ] || kill -CONT $held'


class Process(NamedTuple):
    pid: int
    start: int
    parent: int
    tag: int
    command: str


class Look(NamedTuple):
    boot: "str | None"
    alive: "list[Process]"
    switches: "list[tuple[int, int, list[bytes] | None]]"
    mapped: "list[bytes]"
    """The files that they have mapped for writing."""


class Table:
    DEFERRABLE = ("__init__", "close")

    def __init__(self, mark: int) -> None:
        self._mark = mark
        self._tags: dict[tuple[int, int], int] = {}
        self._strangers: set[tuple[int, int]] = set()
        """By pid and inode in /proc, so that a step reads only the processes that are new."""
        self._held: list[Process] = []
        self._watchdog: subprocess.Popen[bytes] | None = None

    def boot(self) -> "str | None":
        """None where processes cannot be followed."""
        if not os.path.exists("/proc/self/limits"):
            return None
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
        return ""

    def find(self, afresh: bool = False) -> "list[Process]":
        """Parents come before their children. This process and its ancestors are never among them."""
        listed = {(int(entry.name), entry.inode()) for entry in os.scandir("/proc") if entry.name.isdigit()}
        unknown = listed if afresh else listed - self._strangers
        statuses = {pid: status for pid, status in ((pid, procfs.status(pid)) for pid, _ in unknown) if status}
        found: dict[int, Process] = {}
        seen = set()

        def visit(pid: int) -> None:
            if pid in statuses and pid not in seen:
                seen.add(pid)
                parent, start, ended = statuses[pid]
                visit(parent)
                inherited = found[parent].tag if parent in found else None
                tag = None if ended else self._tag(pid, start, inherited)
                if tag is not None:
                    found[pid] = Process(pid, start, parent, tag, procfs.command(pid))

        ancestor = os.getpid()
        while ancestor in statuses:
            ancestor = statuses.pop(ancestor).parent
        for pid in sorted(statuses):
            visit(pid)
        self._tags = {(each.pid, each.start): each.tag for each in found.values()}
        self._strangers = {each for each in listed if each[0] not in found}
        return list(found.values())

    def present(self, processes: "Iterable[tuple[int, int]]", zombies: bool = False) -> "list[tuple[int, int]]":
        statuses = ((pid, start, procfs.status(pid)) for pid, start in processes)
        return [
            (pid, start) for pid, start, now in statuses if now and now.start == start and (zombies or not now.ended)
        ]

    def send(self, processes: "Iterable[Process]", number: str) -> "list[Process]":
        """Returns those that may not be signalled. Signals go by name, as their numbers vary between systems."""
        return [each for each in processes if not procfs.send(each.pid, each.start, getattr(signal, number, 0))]

    def look(self, afresh: bool, spared: "list[int]") -> Look:
        """All that a checkpoint needs to know."""
        boot = self.boot()
        alive = [] if boot is None else [each for each in self.find(afresh) if each.pid not in spared]
        return Look(boot, alive, self.switches(alive), procfs.mapped_for_writing([each.pid for each in alive]))

    def roll_call(
        self, earlier: "list[tuple[int, int]]"
    ) -> "tuple[list[tuple[int, int]], list[Process], list[Process]]":
        """Which of those are still there, all that are now, and which of these may not be signalled."""
        present, alive = self.present(earlier), self.find(True)
        return present, alive, self.send(alive, "none")

    def stop(
        self, choose: "Callable[[list[Process]], list[Process]]", grace: float, watched: "list[tuple[int, int]]"
    ) -> "tuple[list[Process], list[Process], list[tuple[int, int]]]":
        """Gives all that were asked to end, those that would not, and which of `watched` are there afterwards."""
        deadline = time.monotonic() + grace
        asked: dict[tuple[int, int], Process] = {}
        while True:
            # Twice, since one listing misses a process that forks and ends while it is made.
            left, overdue = choose(self.find(not asked)) or choose(self.find()), time.monotonic() - deadline
            if not left or overdue > _SECONDS_TO_DIE:
                return list(asked.values()), left, self.present(watched)
            new = [each for each in left if (each.pid, each.start) not in asked]
            for name in ("SIGKILL",) if overdue >= 0 else ("SIGTERM", "SIGCONT"):
                self.send(left if overdue >= 0 else new, name)
            asked.update(((each.pid, each.start), each) for each in new)
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def switches(self, processes: "list[Process]") -> "list[tuple[int, int, list[bytes] | None]]":
        return [(each.pid, each.start, procfs.switches(each.pid)) for each in processes]

    def hold(self, spared: "list[int]") -> bool:
        """Stop the run's processes until `release`, as far as that does no harm. Returns whether any is stopped.

        A shell takes back the terminal from a job that stops in the foreground. One that is stopped must stay so.
        """
        deadline = time.monotonic() + _SECONDS_TO_HOLD
        left = {*spared, *(each.pid for each in self.find() if procfs.is_still(each.pid))}
        while True:
            # Only a listing made after all had stopped shows that none has forked meanwhile.
            still = {each.pid for each in self._held if procfs.is_still(each.pid)}
            found = (each for each in self.find() if each.pid not in still and each.pid not in left)
            moving = {each.pid: each for each in found if each.tag or not procfs.is_in_foreground(each.pid)}
            if not moving or time.monotonic() > deadline:
                return bool(self._held)
            # A parent such as `su` that saw its child stop would stop itself, after the release.
            held = {each.pid for each in self._held}
            turn = [each for each in moving.values() if each.parent not in moving]
            self._held += [each for each in turn if each.pid not in held]
            self._tell_watchdog()
            left.update(each.pid for each in self.send(turn, "SIGSTOP"))
            time.sleep(0.0002)

    def release(self) -> None:
        if self._held:
            self.send(reversed(self._held), "SIGCONT")
            self._held = []
            self._tell_watchdog()

    def close(self) -> None:
        self.release()
        if self._watchdog:
            self._watchdog.kill()
            self._watchdog.communicate()

    def _tag(self, pid: int, start: int, inherited: "int | None") -> "int | None":
        if (pid, start) in self._tags:
            return self._tags[pid, start]
        for name, pattern in _MARKS:
            match = pattern.search(procfs.read(pid, name))
            if match and 0 <= int(match.group(1)) - self._mark < TAGS:
                return int(match.group(1)) - self._mark
        return inherited

    def _tell_watchdog(self) -> None:
        """Another process, which lets them go if this one is killed."""
        if not self._watchdog or self._watchdog.poll() is not None:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )
        assert self._watchdog.stdin
        self._watchdog.stdin.write(" ".join(str(each.pid) for each in reversed(self._held)).encode() + b"\n")
