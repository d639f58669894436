"""Runs that an adapter drives: their context is the harness's, and they take requests while live."""

import json

import pytest

from agentrewind import RewindError, Run
from agentrewind.adapter import Context
from tests.command import agentrewind
from tests.minimal.harness import Minimal


@pytest.fixture
def harness():
    return Minimal()


@pytest.fixture
def live(harness, workspace):
    with harness.open("job", workspace) as turn:
        harness.say("first")
        turn.before_model()
        (workspace / "new").touch()
        harness.say("second")
        turn.before_model()
        yield turn


def test_a_rewind_of_a_live_run_waits_for_its_next_step_and_a_bad_one_is_not_queued(live, harness, workspace):
    assert agentrewind("rewind", "job", 7, check=False).returncode == 1
    (workspace / "a").touch()
    assert json.loads(agentrewind("rewind", "job", 0, "--lesson", "stop", "--keep", "a", "--json").stdout)["queued"]
    assert (workspace / "new").exists()
    assert live.before_model() == "rewound"
    assert [path.name for path in workspace.iterdir()] == ["a"]
    assert [(event["checkpoint"], event["lesson"]) for event in harness.events] == [(0, "stop")]
    assert not live.rewind_asked


def test_a_rewind_from_outside_leaves_a_note_for_the_context_and_undo_withdraws_it(live, workspace):
    live.close()
    assert "conversation will follow" in agentrewind("rewind", "job", 0).stdout
    assert not (workspace / "new").exists()
    assert "rewound" in agentrewind("runs").stdout.splitlines()[1].split()
    assert "conversation will follow" not in agentrewind("undo", "job").stdout


def test_neither_another_harness_nor_a_direct_call_can_replace_the_context(live, workspace):
    live.close()
    other = Minimal()
    other.name = "other"
    with pytest.raises(RewindError, match="made by minimal"):
        other.open("job", workspace)
    with Run.open("job", workspace) as run:
        with pytest.raises(RewindError, match="belongs to minimal"):
            run.checkpoint(["mine"])
        context = Context.from_json(run.rewind(run.checkpoint().id).context)
    assert [message.text for message in context.transcript] == ["first", "second"]
