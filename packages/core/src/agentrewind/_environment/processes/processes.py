"""The processes that a run has started: which they are, and how to stop them."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from typing import NamedTuple

from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.processes import TAGS, VARIABLE, Look, Process, Table
from agentrewind._sandbox.guest.stopping import Matching, Newcomers
from agentrewind._sandbox.sandbox import Sandbox, SandboxLost, later
from agentrewind._text import some

type Identity = tuple[int, int]
"""A pid and a start time."""

_SECONDS_TO_BE_REAPED = 2
_SECONDS_BETWEEN_LOOKS = 0.005


class Stop(NamedTuple):
    stopped: list[Process]
    survivors: list[Identity]
    """Of those that were to be watched."""


def identity(process: Process) -> Identity:
    return process.pid, process.start


def leaders(processes: Collection[Process]) -> list[Process]:
    """A server stands for its workers."""
    pids = {each.pid for each in processes}
    return [each for each in processes if each.parent not in pids]


def jobs_of(processes: list[Process], pids: Collection[int]) -> list[Process]:
    """Those with all their relatives, as a loop or a supervisor would start them again. Parents must come first."""
    tops: dict[int, int] = {}
    for each in processes:
        tops[each.pid] = tops.get(each.parent, each.pid)
    chosen = {tops[pid] for pid in pids if pid in tops}
    return [each for each in processes if tops[each.pid] in chosen]


def named(processes: Collection[Process]) -> str:
    return some([f"{each.command} (process {each.pid})" for each in processes], 3)


class Processes:
    def __init__(self, sandbox: Sandbox, owner: list[str], withheld: Collection[str] = ()) -> None:
        digest = sha256(ascii(owner).encode()).digest()
        self.mark = (1 << 44 | int.from_bytes(digest[:5])) * TAGS
        self._unset = "".join(f"unset -v {name}; " for name in withheld if name.isascii() and name.isidentifier())
        self._sandbox = sandbox
        self._lock = threading.RLock()
        self._table: Table | None = None
        self._afresh = False
        self._boots: list[str | None] = []

    @property
    def boot(self) -> str | None:
        """What identities are relative to. None where processes cannot be followed."""
        if not self._boots:
            self._boots.append(self._ask(lambda table: table.boot()))
        return None if self._boots[0] is None else f"{self._boots[0]} {self._sandbox.boot}".strip()

    def marking(self, tag: int = 0) -> str:
        """Makes all that a shell goes on to start the run's. The limit is `-x` in bash and `-w` in dash."""
        mark = self.mark + tag
        limit = f"{{ ulimit -S -x {mark} || ulimit -S -w {mark} || :; }} 2>/dev/null"
        return f"{limit}; export {VARIABLE}={mark}; {self._unset}"

    def doubt(self) -> None:
        """Call when a process has taken the mark, as it may have been seen without."""
        self._afresh = True

    def find(self) -> list[Process]:
        with self._lock:
            afresh, self._afresh = self._afresh, False
            return [] if self.boot is None else self._ask(lambda table: table.find(afresh))

    def look(self, spared: list[int]) -> Callable[[], Look]:
        """Returns what gives the result, which in a far sandbox comes with that of the next call."""
        with self._lock:
            afresh, self._afresh = self._afresh, False
            result = self._ask(lambda table: later(table.look, afresh, spared))

        def collect() -> Look:
            with _explained():
                found = result()
            self._boots[:] = [found.boot]
            return found

        return collect

    def pids(self) -> Callable[[], set[int]]:
        """The same, for the pids of all."""
        look = self.look([])

        def collect() -> set[int]:
            try:
                return {each.pid for each in look().alive}
            except SandboxLost:
                return {each.pid for each in self.find()}

        return cache(collect)

    def roll_call(self, earlier: list[Identity]) -> tuple[list[Identity], list[Process], list[Process]]:
        """Which of those are still there, all that are now, and which of these are out of reach."""
        return ([], [], []) if self.boot is None else self._ask(lambda table: table.roll_call(earlier))

    def hold(self, spared: list[int]) -> bool:
        return self._ask(lambda table: table.hold(spared))

    def release(self) -> None:
        self._ask(lambda table: table.release())

    def stillness(self, processes: list[Process]) -> str | None:
        """Stays the same for as long as none of them gets to run. None if one is running now."""
        return self.stillness_of(self._ask(lambda table: table.switches(processes)) if processes else [])

    def stillness_of(self, switches: list[tuple[int, int, list[bytes] | None]]) -> str | None:
        is_asleep = all(counts for _, _, counts in switches)
        return sha256(ascii([self.boot, switches]).encode()).hexdigest()[:32] if is_asleep else None

    def stop(self, choose: Matching | Newcomers, grace: float, watched: Collection[Identity] = ()) -> Stop:
        """Ask the chosen ones to end, and kill them after `grace` seconds."""
        if self.boot is None:
            return Stop([], [])
        asked, left, present = self._ask(lambda table: table.stop(choose, grace, list(watched)))
        if left:
            raise RewindError(f"Could not stop {named(left)}. Stop it yourself, and try again.")
        return Stop(sorted(asked, key=lambda each: (each.start, each.pid)), present)

    def wait_until_reaped(self, processes: Collection[Process]) -> None:
        """A server that finds a zombie's pid in its pid file thinks that it is running already."""
        deadline, identities = time.monotonic() + _SECONDS_TO_BE_REAPED, [*map(identity, processes)]
        while identities and self._ask(lambda table: table.present(identities, True)) and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def close(self) -> None:
        table, self._table = self._table, None
        if table:
            table.close()

    def _ask[T](self, question: Callable[[Table], T]) -> T:
        with self._lock, _explained():
            if self._table:
                with suppress(SandboxLost):
                    return question(self._table)
            self._table = self._sandbox.load_as_root(Table, self.mark)
            return question(self._table)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RewindError(f"Cannot follow the run's processes: {error}.") from error
