"""Times `agentrewind audit` on 150,000 scored attempts. Run as `python -m benchmarks.audit`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

_ATTEMPTS = 150_000
_MAX_SECONDS = 60
_MAX_BYTES = 10**9
_LANDMARK = 20_000
_LARGEST_GRID = [
    flag
    for step in range(1, 21)
    for flag in (f"--cap={_LANDMARK + 10_000 * step}", f"--stop-below={step / 21}", f"--skip-below={step / 21}")
]
_CASES: list[tuple[int, str, list[str]]] = [
    (3, "csv", []),
    (5_000, "parquet", []),
    (75_000, "jsonl", []),
    (150_000, "csv", []),
    (75_000, "csv", _LARGEST_GRID),
]


def write_attempts(path: Path, tasks: int) -> None:
    """Every attempt is active and has a score of its own, which leaves the audit the most to do."""
    random = np.random.default_rng(0)
    task = np.arange(_ATTEMPTS) % tasks
    ease = random.random(tasks)[task]
    success = random.random(_ATTEMPTS) < ease
    table = pl.DataFrame(
        {
            "task": [f"project__issue-{number}" for number in task],
            "success": success,
            "tokens": _LANDMARK + random.integers(1, 100_000, _ATTEMPTS),
            "score": (ease + random.random(_ATTEMPTS) + 0.2 * success) / 2.2,
            "task_score": ease,
        }
    )
    if path.suffix == ".parquet":
        table.write_parquet(path)
    elif path.suffix == ".jsonl":
        table.write_ndjson(path)
    else:
        table.write_csv(path)


def measure(path: Path, grid: list[str]) -> tuple[float, int, int]:
    """Seconds, peak resident bytes and replay settings of the whole command, with its plot."""
    command = [Path(sys.executable).with_name("agentrewind"), "audit", path, f"--landmark={_LANDMARK}", "--json"]
    start = time.perf_counter()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([*map(str, command), f"--plot={path}.png", *grid], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        report = json.load(output) if process.returncode == 0 else {}
    if report.get("active_attempts") != _ATTEMPTS or not report["pooled_auc_interval"]:
        sys.exit(f"The audit of {path.name} did not cover every attempt.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), len(report["replays"])


def main() -> None:
    missed = False
    print("| Tasks | Format | Settings | Seconds | Peak MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for tasks, suffix, grid in _CASES:
            path = Path(scratch, f"attempts.{suffix}")
            write_attempts(path, tasks)
            seconds, peak, settings = measure(path, grid)
            print(f"| {tasks:,} | {suffix} | {settings} | {seconds:.0f} | {peak / 10**6:.0f} |", flush=True)
            missed |= seconds >= _MAX_SECONDS or peak >= _MAX_BYTES
    if missed:
        sys.exit(f"Missed the target of {_MAX_SECONDS} seconds and {_MAX_BYTES // 10**9} GB.")


if __name__ == "__main__":
    main()
