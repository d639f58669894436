import json
import random
import sqlite3
import subprocess
import time
from contextlib import closing, suppress

import pytest

from agentrewind import RewindError, Run
from agentrewind._cli import upkeep
from agentrewind._store.store import Store
from tests.command import COMMAND, agentrewind
from tests.core.cli import forked
from tests.core.run.faults import CtrlC, DiskStaysFull, FullDisk, Kill, in_child, sweep
from tests.core.run.scene import Scene
from tests.oracle import listing

MB = 1_000_000


@pytest.fixture
def make_run(tmp_path, store):
    """Each holds bytes of its own that do not compress, and a file that all share."""

    def make(name, size=MB, days_old=0):
        workspace = tmp_path / name
        workspace.mkdir()
        (workspace / "own").write_bytes(random.Random(name).randbytes(size))
        (workspace / "shared").write_text("in every run")
        with Run.open(name, workspace) as run:
            run.checkpoint(name)
        with closing(sqlite3.connect(store / "catalog.sqlite")) as db, db:
            db.execute("UPDATE runs SET updated = ? WHERE name = ?", (time.time() - days_old * 86_400, name))
        return workspace

    return make


def gc(*args, command=forked.agentrewind):
    return json.loads(command("gc", "--json", *args).stdout)


def packed(store):
    return sum(path.stat().st_size for path in store.glob("packs/*"))


def assert_restores(workspace):
    before = listing(workspace)
    with Run.open(workspace.name, workspace) as run:
        # A run that saved these files again would hide their loss.
        for path in workspace.iterdir():
            path.unlink()
        assert run.rewind(0).context == workspace.name
    assert listing(workspace) == before


def test_dropping_by_name_frees_the_space_and_spares_what_is_shared(make_run, store):
    dropped, kept = make_run("dropped", 3 * MB), make_run("kept")
    before = listing(dropped)
    result = gc("dropped")
    assert result["dropped"] == ["dropped"] and result["freed"] > 2.9 * MB
    assert packed(store) < 1.1 * MB and listing(dropped) == before
    assert_restores(kept)


def test_dropping_by_age_takes_only_older_runs(make_run):
    for days in (40, 20, 0):
        make_run(f"days{days}", 10, days)
    assert gc("--older-than", "30d")["dropped"] == ["days40"]
    assert gc("--older-than", "2w")["dropped"] == ["days20"]


def test_dropping_by_size_takes_the_oldest_first_and_a_dry_run_takes_none(make_run, store):
    newest, _, _ = make_run("newest"), make_run("oldest", days_old=2), make_run("older", days_old=1)
    assert gc("--max-size", "2.5m", "--dry-run")["dropped"] == ["oldest"]
    assert packed(store) > 3 * MB
    result = gc("--max-size", "1.5MB")
    assert result["dropped"] == ["older", "oldest"] and result["size"] < 1.5 * MB
    assert_restores(newest)


def test_a_live_run_is_never_dropped(make_run):
    live, _ = make_run("live", 10), make_run("idle", 10)
    with Run.open("live", live):
        assert "live is live" in agentrewind("gc", "idle", "live", check=False).stderr
        assert gc("--older-than", "0s", "--max-size", "1B", command=agentrewind)["dropped"] == ["idle"]


def test_a_half_rewound_run_is_not_dropped_for_its_age(workspace, store):
    scene = Scene(workspace, store)
    scene.half_rewind()
    assert gc("--older-than", "0s")["dropped"] == []
    with scene.open() as run:
        scene.assert_nothing_lost(run)


def test_a_new_run_does_not_trust_the_cached_scan_of_a_dropped_one(workspace, store):
    for number in range(300):
        (workspace / str(number)).write_text(f"file {number}")
    for _ in range(2):
        with suppress(RewindError):
            upkeep.gc(["workspace"])
        with Run.open("workspace", workspace) as run:
            run.checkpoint("workspace")
    assert not (store / "damaged").exists()
    assert_restores(workspace)


def test_a_live_run_goes_on_while_gc_moves_its_objects(make_run, store):
    garbage = [(make_run(f"old{number}", 50_000) / "own").read_bytes() for number in range(3)]
    workspace, saved = make_run("live", 10), {}
    with Run.open("live", workspace) as run:
        for number, content in enumerate(garbage):
            with subprocess.Popen([COMMAND, "gc", f"old{number}"], stdout=subprocess.DEVNULL) as collector:
                while collector.poll() is None:
                    (workspace / "own").write_text(str(len(saved)))
                    saved[run.checkpoint().id] = listing(workspace)
                    run.rewind(0)
            assert collector.returncode == 0
            (workspace / "own").write_bytes(content)
            saved[run.checkpoint().id] = listing(workspace)
        for number in [*saved][:: len(saved) // 10 + 1] + [*saved][-1:]:
            run.rewind(number)
            assert listing(workspace) == saved[number]
    agentrewind("verify")


def test_garbage_that_a_run_takes_up_in_the_middle_of_gc_is_spared(make_run, monkeypatch, tmp_path, store):
    content = (make_run("dropped", 5_000) / "own").read_bytes()
    using, exclusive = Store.using, []

    def take_up_before_the_sweep(self, *, alone=False):
        exclusive.extend([self] * alone)
        if alone and len(exclusive) == 2:
            (tmp_path / "late").mkdir()
            (tmp_path / "late/own").write_bytes(content)
            with Run.open("late", tmp_path / "late") as run:
                run.checkpoint("late")
        return using(self, alone=alone)

    monkeypatch.setattr(Store, "using", take_up_before_the_sweep)
    upkeep.gc(["dropped"])
    assert_restores(tmp_path / "late")


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", [Kill, CtrlC, FullDisk, DiskStaysFull])
def test_gc_cut_short_loses_nothing_and_the_next_one_frees_the_space(make_run, workspace, store, kind):
    make_run("dropped", 100_000)
    scene = Scene(workspace, store)

    def trial(fault):
        def collect():
            with fault.armed():
                upkeep.gc(["dropped"])

        scene.reset()
        if kind is Kill:
            in_child(fault, collect)
        elif kind is CtrlC:
            with suppress(KeyboardInterrupt):
                collect()
        else:
            with fault.installed(), suppress(RewindError):
                collect()
        scene.assert_unlocked()
        upkeep.verify()
        with scene.open() as run:
            scene.assert_nothing_lost(run)
        with suppress(RewindError):
            upkeep.gc(["dropped"])
        upkeep.gc()
        upkeep.verify()
        assert packed(store) < 10_000
        scene.assert_no_strays()

    sweep(kind, trial, sample=30)
