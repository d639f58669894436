"""Runs that an adapter drives: their context is the harness's, and they take requests while live."""

import json
from contextlib import closing

import pytest

from agentrewind import RewindError, Run
from agentrewind._run import queue
from agentrewind._run.live import LiveRun
from tests.command import agentrewind


@pytest.fixture
def live(workspace):
    with closing(LiveRun("job", workspace, None, None, harness="toy")) as run:
        run.checkpoint("step", ["first"])
        (workspace / "new").touch()
        run.checkpoint("step", ["first", "second"])
        yield run


def test_a_rewind_of_a_live_run_waits_for_its_next_step_and_a_bad_one_is_not_queued(live, workspace):
    assert agentrewind("rewind", "job", 7, check=False).returncode == 1
    assert json.loads(agentrewind("rewind", "job", 0, "--lesson", "stop", "--keep", "a", "--json").stdout)["queued"]
    assert (workspace / "new").exists()
    request = queue.take(live)
    assert (request.target, request.lesson, request.keep) == (0, "stop", ["a"])
    assert queue.take(live) is None


def test_a_rewind_from_outside_leaves_a_note_for_the_context_and_undo_withdraws_it(live, workspace):
    live.close()
    assert "conversation will follow" in agentrewind("rewind", "job", 0).stdout
    assert not (workspace / "new").exists()
    assert "rewound" in agentrewind("runs").stdout.splitlines()[1].split()
    assert "conversation will follow" not in agentrewind("undo", "job").stdout


def test_neither_another_harness_nor_a_direct_call_can_replace_the_context(live, workspace):
    live.close()
    with pytest.raises(RewindError, match="made by toy"):
        LiveRun("job", workspace, None, None, harness="other")
    with Run.open("job", workspace) as run:
        with pytest.raises(RewindError, match="belongs to toy"):
            run.checkpoint(["mine"])
        assert run.rewind(run.checkpoint().id).context == ["first", "second"]
