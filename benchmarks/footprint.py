"""What the store and the process grow by, and what an import costs."""

import os
import random
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from agentrewind import Run
from benchmarks import trees

_EDITS = 50
_PEAK = """
import re, sys
from agentrewind import Run
with Run.open("bench", sys.argv[1], sys.argv[2]) as run:
    run.checkpoint()
    with open(sys.argv[3], "r+b") as file:
        file.write(b"changed")
    run.checkpoint()
    run.rewind(0)
import psutil
helpers = [each.pid for each in psutil.Process().children()]
assert helpers
print(sum(int(re.search(r"VmHWM:\\s*(\\d+)", open(f"/proc/{pid}/status").read())[1]) for pid in ["self", *helpers]))
"""


def growth(workspace: Path, store: Path, work: Callable[[Run], object], name: str = "bench") -> int:
    """Measured with the store closed, when the catalog's log has been folded into it."""
    before = trees.size_on_disk(store)
    with Run.open(name, workspace, store) as run:
        work(run)
    return trees.size_on_disk(store) - before


def small_edits(workspace: Path, store: Path) -> tuple[int, int, float]:
    """Bytes for the first run, for a second run, and for each one-line edit."""

    def edit_often(run: Run) -> None:
        for _ in range(_EDITS):
            trees.edit(workspace, files=1)
            run.checkpoint()

    first, second = (growth(workspace, store, Run.checkpoint, name) for name in ("bench", "second"))
    each = growth(workspace, store, edit_often) / _EDITS
    shutil.rmtree(store)
    return first, second, each


def overwritten_megabyte(scratch: Path) -> int:
    workspace, store = _fresh(scratch)
    trees.write_random(workspace / "large", 1_000)
    growth(workspace, store, Run.checkpoint)
    with (workspace / "large").open("r+b") as file:
        file.seek(500 * 10**6)
        file.write(os.urandom(10**6))
    return growth(workspace, store, Run.checkpoint)


def growing_context(scratch: Path) -> tuple[int, int]:
    """Bytes for the first and the second thousand steps, each of which adds a message of about 1 KB."""
    workspace, store = _fresh(scratch)
    words, choose = (trees.PROJECT / "LICENSE").read_text().split(), random.Random(0).choices
    messages = []

    def thousand_steps(run: Run) -> None:
        for _ in range(1_000):
            messages.append({"role": "tool", "content": " ".join(choose(words, k=160))})
            run.checkpoint(messages)

    return growth(workspace, store, thousand_steps), growth(workspace, store, thousand_steps)


def peak_memory(workspace: Path, store: Path, edited: Path) -> int:
    """Of a new process that checkpoints, edits, checkpoints and rewinds, plus that of its helper."""
    kilobytes = int(subprocess.check_output([sys.executable, "-c", _PEAK, workspace, store, edited]))
    shutil.rmtree(store)
    return kilobytes * 1024


def peak_memory_with_large_file(scratch: Path) -> int:
    workspace, store = _fresh(scratch)
    trees.write_random(workspace / "large", 2_000)
    return peak_memory(workspace, store, workspace / "large")


def import_seconds(statement: str) -> float:
    program = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(7))


def _fresh(scratch: Path) -> tuple[Path, Path]:
    shutil.rmtree(scratch / "case", ignore_errors=True)
    (scratch / "case/workspace").mkdir(parents=True)
    return scratch / "case/workspace", scratch / "case/store"
