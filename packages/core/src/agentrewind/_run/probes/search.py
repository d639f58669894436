"""Chooses which states to try, to find the latest one that is good with the next that is bad."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

type Verdict = Literal["good", "bad", "skipped"]

_STRIDE = 4
_SECONDS_TO_HUNT = 120


@dataclass
class Search:
    """States are numbered from 0, oldest first. None is tried twice."""

    count: int
    try_state: Callable[[int], Verdict]
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    good: int | None = None
    bad: int | None = None

    def run(self, *, starts_good: bool = False, likely_good: int | None = None) -> None:
        """Afterwards `good` is None if none was found, and `bad` is None if the last one that can be judged is good."""
        last = next((state for state in reversed(range(self.count)) if self._verdict(state) != "skipped"), None)
        if last is None or self.verdicts[last] == "good":
            self.good = last
            return
        self.bad = last
        if starts_good and self._verdict(0) != "skipped":
            self.good = 0 if self.verdicts[0] == "good" else None
        else:
            self.good = next((state for state in _hunt(last, likely_good) if self._verdict(state) == "good"), None)
        if self.good is None:
            return
        self.bad = min(state for state, verdict in self.verdicts.items() if verdict == "bad" and state > self.good)
        while untried := [state for state in range(self.good + 1, self.bad) if state not in self.verdicts]:
            middle = untried[len(untried) // 2]
            if (verdict := self._verdict(middle)) == "good":
                self.good = middle
            elif verdict == "bad":
                self.bad = middle

    def _verdict(self, state: int) -> Verdict:
        if state not in self.verdicts:
            self.verdicts[state] = self.try_state(state)
        return self.verdicts[state]


def _hunt(bad: int, likely_good: int | None) -> Iterator[int]:
    """Backwards in growing strides, as an agent breaks and mends things often, and the latest break is the one wanted.

    The first state proves nothing by failing, as the test may have been written later. So the gaps come next.
    """
    strides = {max(bad - _STRIDE**power, 0) for power in range(bad.bit_length() + 1)}
    yield from sorted(
        strides | ({likely_good} if likely_good is not None and likely_good < bad else set()), reverse=True
    )
    deadline = time.monotonic() + _SECONDS_TO_HUNT
    for distance in sorted(range(1, bad), key=lambda distance: (-(distance & -distance), distance)):
        if time.monotonic() > deadline:
            return
        yield bad - distance
