"""The processes that a run has started: which they are, and how to stop them."""

import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from hashlib import sha256

from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.processes import TAGS, VARIABLE, Process, Table
from agentrewind._sandbox.sandbox import Sandbox, SandboxLost
from agentrewind._text import some

type Identity = tuple[int, int]
"""A pid and a start time."""

_SECONDS_TO_DIE = 10
_SECONDS_TO_BE_REAPED = 2
_SECONDS_BETWEEN_LOOKS = 0.005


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

    @cached_property
    def boot(self) -> str | None:
        """What identities are relative to. None where processes cannot be followed."""
        boot = self._ask(lambda table: table.boot())
        return None if boot is None else f"{boot} {self._sandbox.boot}".strip()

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

    def present(self, identities: list[Identity]) -> list[Identity]:
        return self._ask(lambda table: table.present(identities))

    def mapped(self, processes: Collection[Process]) -> list[bytes]:
        return self._ask(lambda table: table.mapped([each.pid for each in processes])) if processes else []

    def out_of_reach(self, processes: list[Process]) -> list[Process]:
        return self._send(processes, "none")

    def hold(self, spared: list[int]) -> bool:
        return self._ask(lambda table: table.hold(spared))

    def release(self) -> None:
        self._ask(lambda table: table.release())

    def stillness(self, processes: list[Process]) -> str | None:
        """Stays the same for as long as none of them gets to run. None if one is running now."""
        switches = self._ask(lambda table: table.switches(processes)) if processes else []
        is_asleep = all(counts for _, _, counts in switches)
        return sha256(ascii([self.boot, switches]).encode()).hexdigest()[:32] if is_asleep else None

    def stop(self, choose: Callable[[list[Process]], list[Process]], grace: float) -> list[Process]:
        """Ask the chosen ones to end, and kill them after `grace` seconds. Returns all that were stopped."""
        deadline = time.monotonic() + grace
        asked: dict[Identity, Process] = {}
        # Twice, since one listing misses a process that forks and ends while it is made.
        while left := choose(self.find()) or choose(self.find()):
            if (overdue := time.monotonic() - deadline) > _SECONDS_TO_DIE:
                raise RewindError(f"Could not stop {named(left)}. Stop it yourself, and try again.")
            if overdue >= 0:
                self._send(left, "SIGKILL")
            elif new := [each for each in left if identity(each) not in asked]:
                self._send(new, "SIGTERM")
                self._send(new, "SIGCONT")
            asked = {identity(each): each for each in left} | asked
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return sorted(asked.values(), key=lambda each: (each.start, each.pid))

    def wait_until_reaped(self, processes: Collection[Process]) -> None:
        """A server that finds a zombie's pid in its pid file thinks that it is running already."""
        deadline, identities = time.monotonic() + _SECONDS_TO_BE_REAPED, [*map(identity, processes)]
        while identities and self._ask(lambda table: table.present(identities, True)) and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def close(self) -> None:
        table, self._table = self._table, None
        if table:
            table.close()

    def _send(self, processes: list[Process], signal: str) -> list[Process]:
        return self._ask(lambda table: table.send(processes, signal)) if processes else []

    def _ask[T](self, question: Callable[[Table], T]) -> T:
        with self._lock:
            try:
                if self._table:
                    with suppress(SandboxLost):
                        return question(self._table)
                self._table = self._sandbox.load_as_root(Table, self.mark)
                return question(self._table)
            except OSError as error:
                raise RewindError(f"Cannot follow the run's processes: {error}.") from error


class Newcomers:
    """Chooses, from each listing, the processes that are neither `earlier` ones nor a service's.

    What an earlier one has started is chosen only from the first `listings`, or a busy one would never let it end.
    """

    def __init__(self, earlier: Collection[Identity], listings: int) -> None:
        self._earlier = earlier
        self._listings = listings
        self._chosen: set[Identity] = set()

    def __call__(self, processes: list[Process]) -> list[Process]:
        spared: set[int] = set()
        for each in processes:
            is_offspring = each.parent in spared and self._listings <= 0 and identity(each) not in self._chosen
            if each.tag or is_offspring or identity(each) in self._earlier:
                spared.add(each.pid)
        chosen = [each for each in processes if each.pid not in spared]
        self._chosen.update(map(identity, chosen))
        self._listings -= 1
        return chosen
