"""Measures every target in one run, on Linux. docs/performance.md gives the method."""

import argparse
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks import container, footprint, gateway, in_use, probes, speed, trees
from benchmarks.lanes import Added
from benchmarks.speed import GIT, JOURNAL, SCAN, Times

WITHOUT_TREES = ("container", "remote", "sweagent", "gateway")


class Targets:
    def __init__(self) -> None:
        self.rows: list[tuple[str, str, str, bool]] = []

    def at_least(self, work: str, value: float, target: float, unit: str) -> None:
        self.rows.append((work, f"{value:,.3g}{unit}", f"at least {target:g}{unit}", value >= target))

    def at_most(self, work: str, value: float, target: float, unit: str) -> None:
        self.rows.append((work, f"{value:,.3g}{unit}", f"at most {target:g}{unit}", value <= target))

    def report(self) -> bool:
        print("\n| Work | Measured | Target | Met |\n|---|---|---|---|")
        for work, measured, target, met in self.rows:
            print(f"| {work} | {measured} | {target} | {'yes' if met else 'NO'} |")
        return all(met for *_, met in self.rows)


def compare(tree: Path, scratch: Path, label: str, targets: Targets) -> dict[str, Times]:
    print(f"\n| {trees.describe(tree)} | first checkpoint | step | rewind |\n|---|---|---|---|")
    times = speed.measure_all(tree, scratch)
    for name, each in times.items():
        rewind = f"{each.rewind * 1e3:,.0f} ms" if each.rewind else ""
        print(f"| {name} | {each.first:.2f} s | {each.step * 1e3:,.1f} ms | {rewind} |")
    ours, git = times[JOURNAL], times[GIT]
    targets.at_least(f"step, faster than git{label}", git.step / ours.step, 25, "x")
    targets.at_most(f"step by stat scan, of git's time{label}", times[SCAN].step / git.step, 2, "x")
    targets.at_least(f"rewind, faster than git{label}", git.rewind / ours.rewind, 1.3, "x")
    targets.at_least(f"first checkpoint, faster than git{label}", git.first / ours.first, 2, "x")
    return times


def measure_footprint(real: Path, scratch: Path, targets: Targets) -> None:
    first, second, edit = footprint.small_edits(real, scratch / "store")
    print(f"\nThe first checkpoint stores {first / 1e6:,.0f} MB.")
    targets.at_most("a second run on the tree, of the first run's bytes", 100 * second / first, 1, "%")
    targets.at_most("store growth for a one-line edit", edit / 1e3, 32, " KB")
    targets.at_most("store growth for 1 MB in a 1 GB file", footprint.overwritten_megabyte(scratch) / 1e6, 4, " MB")
    early, late = footprint.growing_context(scratch)
    # Quadratic growth would give 3.
    targets.at_most("a growing context, second thousand steps over the first", late / early, 1.25, "x")
    targets.at_most("memory with a 2 GB file", footprint.peak_memory_with_large_file(scratch) / 1e6, 400, " MB")
    for statement in ("import agentrewind", "from agentrewind import Run"):
        targets.at_most(f"`{statement}`", footprint.import_seconds(statement) * 1e3, 200, " ms")


def report_step(what: str, measured: tuple[Added, Added], milliseconds: int, targets: Targets) -> None:
    for when, added in zip(("early", "late"), measured, strict=True):
        print(f"{what}, {when}: {added.engine * 1e3:.1f} ms in the engine, {added.adapter * 1e3:.1f} ms beyond it.")
        targets.at_most(f"step beyond the engine, {what}, {when}", added.adapter * 1e3, milliseconds, " ms")


def measure_adapters(real: Path, scratch: Path, targets: Targets) -> None:
    # Here, because the environment that has SWE-agent need not have these harnesses.
    from benchmarks import langgraph_step, mini_step, openhands_step

    start, end = langgraph_step.added_seconds(real, scratch / "case/langgraph")
    print(f"\nRewindMiddleware adds {start * 1e3:.0f} ms to an early step, {end * 1e3:.0f} ms to the last.")
    for method in ("run", "arun"):
        measured = openhands_step.added_seconds(real, scratch / f"case/openhands-{method}", method)
        report_step(f"OpenHands {method}()", measured, 10, targets)
    report_step("mini-swe-agent", mini_step.added_seconds(real, scratch / "case/mini"), 10, targets)


def measure_sweagent(scratch: Path, targets: Targets) -> None:
    if not find_spec("sweagent"):
        print("\nSWE-agent is not installed, so it is left out. See docs/performance.md.")
        return
    from benchmarks import sweagent_step

    for runtime in ("docker", "remote"):
        report_step(f"SWE-agent, {runtime}", sweagent_step.added_seconds(scratch, runtime), 150, targets)


def measure_container(scratch: Path, targets: Targets) -> None:
    if not (found := container.measure(scratch / "container-store")):
        print(f"\nDocker has no image {container.IMAGE}, so containers are left out. See docs/performance.md.")
        return
    print(f"\n| an image of {found.image_bytes / 1e6:.0f} MB on {found.driver} | first checkpoint | step | rewind |")
    print(
        f"|---|---|---|---|\n| AgentRewind | {found.first:.2f} s | {found.step * 1e3:.1f} ms | {found.rewind:.2f} s |"
    )
    print(f"| docker commit | | {found.commit * 1e3:,.0f} ms | {found.commit_and_start:.2f} s |")
    targets.at_least("container step, faster than commit", found.commit / found.step, 20, "x")
    targets.at_least("container rewind, faster than commit and start", found.commit_and_start / found.rewind, 3, "x")
    targets.at_most("container's first checkpoint, of the image", 100 * found.stored / found.image_bytes, 5, "%")


def measure_remote(scratch: Path, targets: Targets) -> None:
    from benchmarks import remote

    if not (found := remote.measure(scratch / "remote-store")):
        print(f"\nDocker has no image {remote.IMAGE}, so remote sandboxes are left out. See docs/performance.md.")
        return
    work = f"a remote rewind of {remote.FILES:,} small files"
    print(f"\nThrough SWE-ReX, {work} takes {found.requests} requests. One for each file takes {found.singly:.1f} s.")
    print(f"That is {found.singly / found.rewind:.1f} times as long.")
    targets.at_most(work, found.rewind, 2, " s")


def measure_gateway(scratch: Path, targets: Targets) -> None:
    print("\n| A request | direct | through the gateway | the checkpoint | beyond those | its JSON | memory |")
    print("|---|---|---|---|---|---|---|")
    for wire in gateway.WIRES:
        for label, size in gateway.SIZES.items():
            cost = gateway.measure(scratch / f"gateway-{wire}-{size}", wire, size)
            times = (cost.direct, cost.through, cost.checkpoint, cost.beyond, cost.json)
            memory = f"{cost.memory_at_rest / 1e6:.0f} + {cost.memory_added / 1e6:.0f} MB"
            print(f"| {wire}, {label} |", *(f"{each * 1e3:,.1f} ms |" for each in times), f"{memory} |")
            targets.at_most(f"the gateway, of the JSON's time, {wire}, {label}", cost.beyond / cost.json, 3, "x")
            targets.at_most(f"the memory that requests add, {wire}, {label}", cost.memory_added / 1e6, 150, " MB")


def measure_probes(real: Path, scratch: Path, targets: Targets) -> None:
    rewind, costs = probes.measure(real, scratch)
    print(f"\nWith {probes.CHECKPOINTS} checkpoints, a small rewind takes {rewind * 1e3:.0f} ms.")
    print("\n| A bisection | probes | before the first | each later one | after the last |\n|---|---|---|---|---|")
    for name, cost in costs.items():
        print(f"| {name} | {cost.probes} | {cost.first:.2f} s | {cost.later * 1e3:.0f} ms | {cost.end:.2f} s |")
        targets.at_most(f"a later probe, of a small rewind, {name.lower()}", cost.later / rewind, 1, "x")


def measure_trees(scratch: Path, uv: str, parts: list[str], targets: Targets) -> None:
    real, tenfold = scratch / "real", scratch / "tenfold"
    trees.build_real(real, os.path.abspath(shutil.which(uv) or uv))
    if "adapters" in parts:
        measure_adapters(real, scratch, targets)
    if "in-use" in parts:
        steps = in_use.step_seconds(real, scratch / "store")
        print("\n| Beside the agent | step | over a quiet step |\n|---|---|---|")
        for name, seconds in steps.items():
            print(f"| {name} | {seconds * 1e3:.1f} ms | {seconds / steps[in_use.QUIET]:.1f}x |")
    if "probes" in parts:
        measure_probes(real, scratch, targets)
    if set(parts) <= {"in-use", "probes", "adapters", *WITHOUT_TREES}:
        return
    if not shutil.which("restic"):
        print("restic is not installed, so it is left out.")
    small = compare(real, scratch, "", targets)
    targets.at_most("read by a stat scan's step", small[SCAN].bytes_read_in_step / 1e3, 100, " KB")
    if "footprint" in parts:
        measure_footprint(real, scratch, targets)
    if "tenfold" in parts:
        trees.build_tenfold(real, tenfold)
        large = compare(tenfold, scratch, ", tenfold tree", targets)
        targets.at_most("step, tenfold tree over the smaller", large[JOURNAL].step / small[JOURNAL].step, 1.5, "x")
        peak = footprint.peak_memory(tenfold, scratch / "store", tenfold / "README.md")
        targets.at_most("memory on the tenfold tree", peak / 1e6, 400, " MB")


def main() -> None:
    everything = [*WITHOUT_TREES, "tree", "in-use", "probes", "footprint", "tenfold", "adapters"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uv", default="uv", help="the uv that builds the tree's venv")
    parser.add_argument("--only", nargs="+", choices=everything, default=everything)
    options, targets = parser.parse_args(), Targets()
    with tempfile.TemporaryDirectory(prefix="agentrewind-bench-") as directory:
        if "container" in options.only:
            measure_container(Path(directory), targets)
        if "remote" in options.only:
            measure_remote(Path(directory), targets)
        if "sweagent" in options.only:
            measure_sweagent(Path(directory), targets)
        if "gateway" in options.only:
            measure_gateway(Path(directory), targets)
        if {*options.only} - {*WITHOUT_TREES}:
            measure_trees(Path(directory), options.uv, options.only, targets)
    sys.exit(0 if targets.report() else 1)


main()
