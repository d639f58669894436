"""Follows the client's processes in /proc. It stops none of them. Where there is no /proc, it sees none."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from agentrewind.adapter import clip

_SWITCHES = re.compile(rb"\nState:\s+[^RD].*\nvoluntary_ctxt_switches:\s+(\d+)\s+\w+:\s+(\d+)", re.DOTALL)
_WRITES = re.compile(rb"syscw: (\d+)")
_PARENT, _FAULTS_OF_CHILDREN = 1, 8


class Activity(NamedTuple):
    """Of all that the client has started, by process."""

    writes: Mapping[int, object]
    """Equal to an earlier one only if none has written, started or ended in between."""
    turns: Mapping[int, object]
    """Equal only if none has run at all."""
    time: float


@dataclass
class _Member:
    parent: int
    kind: Literal["client", "helper", "command"]
    """It ran at the first request, or started while no call was out, or while one was."""
    is_recent: bool = True
    """Whether it has started since the last step."""


class Processes:
    def __init__(self, marker: str) -> None:
        """A process that has lost its parent is known by `marker` in its environment."""
        self.root: int | None = None
        self._has_calls_out = self._had_calls_out = False
        """Now, and at any time since the last scan."""
        self._marker = marker.encode()
        self._agent: int | None = None
        self._late_helpers: tuple[str, ...] = ()
        self._members: dict[int, _Member] = {}
        self._last_ids: list[bytes] = []
        self._listed: set[tuple[int, int]] = set()

    @property
    def sees_agent(self) -> bool:
        return self._agent in self._members

    @property
    def has_agent_ended(self) -> bool:
        return self._agent is not None and not os.path.exists(f"/proc/{self._agent}")

    @property
    def program(self) -> str | None:
        with suppress(psutil.Error):
            return str(psutil.Process(self._agent).exe()) if self.sees_agent else None
        return None

    def meet(self, port: int, helpers: tuple[str, ...]) -> None:
        """A step has come from that port. If its sender is new, all that runs by now belongs to the client."""
        self._late_helpers = helpers
        if not self._agent or self.has_agent_ended:
            self._scan()
        if not self.sees_agent and (owner := self._owner(port)):
            self._agent = owner
            for member in self._members.values():
                member.kind = "client"

    def expect_commands(self, has_calls_out: bool) -> None:
        self._has_calls_out = has_calls_out
        self._had_calls_out |= has_calls_out

    def begin_step(self) -> None:
        for member in self._members.values():
            member.is_recent = False

    def sender(self, port: int) -> Literal["agent", "command", "other"]:
        """Of a request from that port. In doubt it is the agent."""
        self._scan()
        owner = self._owner(port) if self.sees_agent else None
        if owner is None or owner == self._agent:
            return "agent"
        return "command" if self._members[owner].kind == "command" else "other"

    def activity(self) -> Activity:
        self._scan()
        # A child that has come and gone shows in its parent's count of page faults.
        writes: dict[int, object] = {pid: _stat(pid)[_FAULTS_OF_CHILDREN:][:1] for pid in self._members}
        turns = {pid: _switches(pid) for pid, each in self._members.items() if each.kind != "client"}
        for pid, switches in turns.items():
            calls = _WRITES.findall(_read(pid, "io"))
            # One that is on the processor may be in the middle of a write.
            writes[pid] = (writes[pid], calls or switches) if switches else object()
        return Activity(writes, turns, time.time())

    @property
    def has_newcomers(self) -> bool:
        """As of the last `activity`: a command, or anything else that has started in this step, such as a hook."""
        return any(it.kind == "command" or (it.kind == "helper" and it.is_recent) for it in self._members.values())

    def recent_commands(self) -> list[int]:
        """As of the last `activity`."""
        return [pid for pid, each in self._members.items() if each.kind == "command" and each.is_recent]

    def named(self, pids: Sequence[int]) -> str:
        lines = ((pid, _read(pid, "cmdline").replace(b"\0", b" ").decode(errors="replace").strip()) for pid in pids)
        return ", ".join(f"`{clip(line, 120)}` (process {pid})" for pid, line in lines if line)

    def running(self) -> list[int]:
        """The commands, but for a shell that only starts another."""
        self._scan()
        parents = {each.parent for each in self._members.values()}
        return [pid for pid, each in self._members.items() if each.kind == "command" and pid not in parents]

    def writers(self, directory: str) -> Iterator[tuple[int, str]]:
        self._scan()
        for pid in [pid for pid, each in self._members.items() if each.kind == "command"]:
            with suppress(psutil.Error):
                for file in psutil.Process(pid).open_files():
                    if file.mode != "r" and Path(file.path).is_relative_to(directory):
                        yield pid, os.path.relpath(file.path, directory)

    def _scan(self) -> None:
        # Most often no process has started. One that has its id may take until the next look to be listed.
        self._last_ids = [*self._last_ids[-2:], _read("sys", "kernel/ns_last_pid")]
        if self._listed and self._last_ids[0] and self._last_ids.count(self._last_ids[0]) == 3:
            self._members = {pid: each for pid, each in self._members.items() if os.path.exists(f"/proc/{pid}")}
        else:
            self._list()
        self._had_calls_out = self._has_calls_out
        for pid, member in self._members.items():
            # It has its own name only some time after it has started.
            if member.kind != "client" and member.is_recent and self._is_late_helper(pid):
                member.kind = "client"

    def _list(self) -> None:
        listed: set[tuple[int, int]] = set()
        with suppress(FileNotFoundError), os.scandir("/proc") as entries:
            listed = {(int(each.name), each.inode()) for each in entries if each.name.isdigit()}
        alive = {pid for pid, _ in listed}
        self._members = {pid: each for pid, each in self._members.items() if pid in alive}
        new = {pid: int(fields[_PARENT]) for pid, _ in listed - self._listed if (fields := _stat(pid))}
        self._listed = listed if self.root else set()
        while new:
            self._admit(next(iter(new)), new)

    def _admit(self, pid: int, new: dict[int, int]) -> None:
        if (parent := new.pop(pid)) in new:
            self._admit(parent, new)
        above = self._members.get(parent)
        if pid not in self._members and (above or pid == self.root or self._marker in _read(pid, "environ")):
            is_helper = pid == self.root or (above and above.kind != "command" and not self._had_calls_out)
            self._members[pid] = _Member(parent, "helper" if is_helper else "command")

    def _is_late_helper(self, pid: int) -> bool:
        return bool(self._late_helpers) and _read(pid, "comm").decode(errors="replace").startswith(self._late_helpers)

    def _owner(self, port: int) -> int | None:
        for pid in self._members:
            with suppress(psutil.Error):
                if any(each.laddr.port == port for each in psutil.Process(pid).net_connections("tcp")):
                    return pid
        return None


def _read(pid: int | str, name: str) -> bytes:
    """Empty if the process has gone."""
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()
    return b""


def _stat(pid: int) -> list[bytes]:
    return _read(pid, "stat").rpartition(b")")[2].split()


def _switches(pid: int) -> list[tuple[bytes, ...]] | None:
    """How often each thread has left the processor. None if one is on it."""
    with suppress(OSError):
        found = [_SWITCHES.search(_read(pid, f"task/{each}/status")) for each in os.listdir(f"/proc/{pid}/task")]
        return [match.groups() for match in found if match] if all(found) else None
    return None
