"""Says which of a run's processes to stop, afresh for each listing of them."""

from collections.abc import Collection

from agentrewind._sandbox.guest.processes import Process


class Matching:
    """Those with this tag or this pid, or else all."""

    def __init__(self, *, tag: "int | None" = None, pid: "int | None" = None) -> None:
        self._tag, self._pid = tag, pid

    def __call__(self, processes: "list[Process]") -> "list[Process]":
        return [each for each in processes if self._tag in (None, each.tag) and self._pid in (None, each.pid)]


class Newcomers:
    """Those that are neither `earlier` ones, given by pid and start, nor a service's.

    What an earlier one has started is chosen only from the first `listings`, or a busy one would never let it end.
    """

    def __init__(self, earlier: "Collection[tuple[int, int]]", listings: int) -> None:
        self._earlier = earlier
        self._listings = listings
        self._chosen: set[tuple[int, int]] = set()

    def __call__(self, processes: "list[Process]") -> "list[Process]":
        spared: set[int] = set()
        for each in processes:
            identity = each.pid, each.start
            is_offspring = each.parent in spared and self._listings <= 0 and identity not in self._chosen
            if each.tag or is_offspring or identity in self._earlier:
                spared.add(each.pid)
        chosen = [each for each in processes if each.pid not in spared]
        self._chosen.update((each.pid, each.start) for each in chosen)
        self._listings -= 1
        return chosen
