import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from agentrewind import Run
from tests.command import agentrewind
from tests.oracle import listing

PROCESSES = 16
_start = multiprocessing.get_context("fork").Barrier(PROCESSES)


def work(workspace):
    workspace.mkdir()
    saved = {}
    _start.wait(60)
    with Run.open(workspace.name, workspace) as run:
        for step in range(8):
            (workspace / "own").write_text(f"{workspace.name} {step}")
            (workspace / "same everywhere").write_text(f"{step}" * 5_000)
            saved[run.checkpoint([workspace.name, step]).id] = listing(workspace)
        for number, files in saved.items():
            assert run.rewind(number).context == [workspace.name, number]
            assert listing(workspace) == files


def test_sixteen_processes_make_and_share_one_store(tmp_path):
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("fork")) as pool:
        list(pool.map(work, [tmp_path / f"run{number}" for number in range(PROCESSES)]))
    assert "16 run(s)" in agentrewind("verify").stdout
