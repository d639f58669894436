"""Times the probes of a bisection over a long run, against a small rewind of the same run."""

import shlex
import shutil
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

from agentrewind import Run
from benchmarks import trees
from benchmarks.speed import timed

CHECKPOINTS = 500
_LAST_GOOD = 137
_ROUNDS = 3


class Cost(NamedTuple):
    """In seconds, without the command's own time."""

    probes: int
    first: float
    later: float
    """The mean, so that no slow one is hidden."""
    end: float


def measure(workspace: Path, scratch: Path) -> tuple[float, dict[str, Cost]]:
    """A small rewind, and each way to probe."""
    with Run.open("bench", workspace, scratch / "store") as run:
        for number in range(CHECKPOINTS):
            trees.edit(workspace)
            if number == _LAST_GOOD + 1:
                (workspace / "broken").touch()
            point = run.checkpoint().id
        rewinds, costs = [], {"On a scratch copy": list[Cost](), "In place": list[Cost]()}
        for _ in range(_ROUNDS):
            for rounds, in_place in zip(costs.values(), (False, True), strict=True):
                rounds.append(_bisect(run, scratch / "clock", in_place))
            for _ in range(_ROUNDS):
                trees.edit(workspace)
                rewinds.append(timed(partial(run.rewind, point)))
        run.rewind(0)
    shutil.rmtree(scratch / "store")
    return median(rewinds), {name: Cost(*map(median, zip(*rounds, strict=True))) for name, rounds in costs.items()}


def _bisect(run: Run, clock: Path, in_place: bool) -> Cost:
    """The command notes when it runs, so all that lies between two of them counts, the start of bash too."""
    started = time.time()
    found = run.bisect(f"echo $EPOCHREALTIME >> {shlex.quote(str(clock))}; test ! -e broken", in_place=in_place)
    ended, runs = time.time(), [float(each.replace(",", ".")) for each in clock.read_text().split()]
    clock.unlink()
    if found.last_good != _LAST_GOOD:
        raise AssertionError(f"The bisection was wrong: {found.summary}")
    return Cost(len(runs), runs[0] - started, mean(b - a for a, b in pairwise(runs)), ended - runs[-1])
