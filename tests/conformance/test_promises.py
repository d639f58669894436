"""The promises that every adapter keeps, judged by the model's requests and the files on disk."""

import os

import pytest

from agentrewind import RewindError
from tests.gauge import Gauge
from tests.oracle import listing
from tests.script import LIST, Failure, everything, last, meanwhile, rewind, sh


@pytest.fixture(autouse=True)
def project(workspace):
    (workspace / ".gitignore").write_text("data/\n")
    (workspace / "data").mkdir()
    (workspace / "data/rows.bin").write_bytes(os.urandom(100))
    (workspace / "app.py").write_text("v1\n")


def test_context_and_files_go_back_together(agent, workspace):
    then = []
    requests = agent.play(
        sh("echo v2 > app.py"),
        meanwhile(lambda: then.append(listing(workspace)), sh("rm -r data; chmod 600 app.py; ln -s a b; echo RUINED")),
        rewind(1, "Leave data alone."),
        "Done.",
    )
    assert listing(workspace) == then[0]
    assert requests[3]["messages"][:-1] == requests[1]["messages"]
    assert requests[3].get("tools") == requests[1].get("tools")
    assert requests[3]["messages"][-1]["role"] == "user"
    assert "Leave data alone." in last(requests[3])
    assert "RUINED" not in everything(requests[3])
    assert agent.status == "finished"


def test_no_tool_runs_again(agent, tmp_path):
    agent.play(sh("echo ran >> ../count"), sh("touch x"), rewind(1), "Done.")
    assert (tmp_path / "count").read_text() == "ran\n"


def test_rewind_waits_for_a_slow_tool_in_its_batch(agent, workspace, tmp_path):
    if not agent.dialect.batches:
        pytest.skip("the harness refuses a reply with several calls")
    before = listing(workspace)
    requests = agent.play(sh("touch x"), [rewind(0), sh("sleep 0.3; touch late ../finished")], "Done.")
    assert (tmp_path / "finished").exists()
    assert listing(workspace) == before
    assert requests[2]["messages"][:-1] == requests[0]["messages"]


def test_checkpoints_leave_no_trace_in_the_workspace(agent, workspace):
    before = listing(workspace)
    agent.play(sh("ls"), LIST, "Done.")
    assert listing(workspace) == before


def test_numbers_start_at_zero_and_are_never_reused(agent):
    agent.play(sh("touch x"), rewind(0), sh("touch y"), "Done.")
    log = agent.log()
    assert [(each["id"], each["parent"]) for each in log["checkpoints"]][:5] == [
        (0, None),
        (1, 0),
        (2, 1),
        (3, 0),
        (4, 3),
    ]
    assert [(each["saved"], each["checkpoint"], each["by"]) for each in log["rewinds"]] == [(2, 0, "model")]


def test_the_model_can_return_to_an_abandoned_attempt(agent, workspace):
    requests = agent.play(sh("echo first > x"), rewind(0), LIST, rewind(1, "The first try was better."), "Done.")
    assert "Abandoned attempts end at 2" in last(requests[3])
    assert (workspace / "x").read_text() == "first\n"
    assert requests[4]["messages"][:-1] == requests[1]["messages"]


def test_a_rewind_can_be_undone(agent, workspace):
    first = agent.play(sh("echo precious > x"), rewind(0), "Done.")
    assert not (workspace / "x").exists()
    agent.command("undo")
    assert (workspace / "x").read_text() == "precious\n"
    (request,) = agent.play("Done.", say="Go on.")
    assert request["messages"][: len(first[1]["messages"])] == first[1]["messages"]
    assert last(request) == "Go on."


def test_the_list_says_what_came_next_and_how_it_ended(agent):
    requests = agent.play(sh("echo v2 > app.py"), sh("echo boom; (exit 3)"), LIST, "Done.")
    lines = last(requests[3]).splitlines()
    assert f"0: {agent.dialect.listed('echo v2 > app.py')} -> (no output) | changed: app.py" in lines
    assert (
        f"1: {agent.dialect.listed('echo boom; (exit 3)')} -> FAILED {agent.dialect.raised}boom Exit code 3." in lines
    )


def test_a_bad_request_changes_nothing_and_says_why(agent, workspace):
    bad = {
        "no checkpoint 99": rewind(99),
        "must be a number": rewind("the first"),
        "lesson is empty": rewind(0, "  "),
        "the limit is 2,000": rewind(0, "x" * 2_001),
        agent.dialect.unknown_argument: rewind(0, self=1),
    }
    if not agent.dialect.whole_machine:
        bad["outside the workspace"] = rewind(0, keep=["../other"])
    if agent.dialect.batches:
        bad["more than one rewind"] = [rewind(0), rewind(1, "Or this.")]
    requests = agent.play(sh("touch x"), *bad.values(), "Done.")
    for reason, request in zip(bad, requests[2:], strict=True):
        assert reason in last(request)
    assert (workspace / "x").exists()
    assert agent.log()["rewinds"] == []


def test_the_budget_is_not_refunded_by_a_rewind_or_a_new_turn(agent, workspace):
    agent.config = {"max_rewinds": 1}
    assert "No rewinds are left" in last(agent.play(sh("ls"), rewind(0), sh("touch x"), rewind(0, "B"), "Done.")[-1])
    assert "No rewinds are left" in last(agent.play(rewind(0, "C"), "Done.")[-1])
    assert (workspace / "x").exists()


def test_later_user_messages_survive_every_rewind(agent):
    agent.play(sh("touch x"), "Done.")
    requests = agent.play(rewind(1, "A"), sh("touch y"), rewind(0, "B"), "Done.", say="Never use tabs.")
    assert everything(requests[1]).count("Never use tabs.") == 1
    assert everything(requests[3]).count("Never use tabs.") == 1


def test_other_peoples_changes_are_kept_and_listed(agent, workspace):
    agent.play(sh("touch agents"), "Done.")
    (workspace / "between-turns").write_text("mine")
    edit = meanwhile(lambda: (workspace / "app.py").write_text("by hand\n"), sh("touch more"))
    requests = agent.play(edit, rewind(0), "Done.")
    assert sorted(os.listdir(workspace)) == [".gitignore", "app.py", "between-turns", "data"]
    assert (workspace / "app.py").read_text() == "by hand\n"
    assert "Changed by someone else since that checkpoint, and kept: app.py, between-turns" in last(requests[-1])


def test_when_the_environment_cannot_go_back_the_context_stays(agent, workspace, plug_in):
    gauge = plug_in(Gauge())
    requests = agent.play(sh("touch x"), meanwhile(lambda: gauge.turn(5, "restore"), rewind(0)), "Done.")
    assert (workspace / "x").exists()
    assert requests[2]["messages"][: len(requests[1]["messages"])] == requests[1]["messages"]
    assert "The rewind failed" in last(requests[2])
    assert "the gauge is stuck" in last(requests[2])


def test_a_half_done_restore_stops_the_run_until_it_is_completed(agent, workspace, plug_in):
    gauge = plug_in(Gauge())
    with pytest.raises(RewindError, match="is unfinished"):
        agent.play(sh("touch x"), meanwhile(lambda: gauge.turn(5, "halfway"), rewind(0, "Not x.")), "Unreached.")
    gauge.failing.clear()
    (request,) = agent.play("Done.", say=None)
    assert (gauge.value, (workspace / "x").exists()) == (0, False)
    assert "touch x" not in str(request["messages"])
    assert "Not x." in last(request)


def test_a_deleted_workspace_comes_back(agent, workspace):
    before = listing(workspace)
    agent.play(sh('rm -r "$PWD"'), rewind(0), "Done.")
    assert listing(workspace) == before


def test_after_a_model_outage_the_run_is_released_and_resumes(agent, workspace):
    # OpenHands 1.34 cannot turn off its HTTP client's own retries, and that client obeys this header.
    outage = Failure(503, "overloaded", {"x-should-retry": "false"})
    with pytest.raises(Exception, match="overloaded"):
        agent.play(sh("echo once >> x"), outage)
    assert agent.log()["state"] != "live"
    requests = agent.play(sh("rm x"), rewind(1), "Done.", say=None)
    assert (workspace / "x").read_text() == "once\n"
    assert requests[2]["messages"][:-1] == requests[0]["messages"]


def test_kill_9_in_mid_step_resumes_aligned(agent, workspace, tmp_path):
    dying = "echo two >> log; test -e ../died || { touch ../died; sleep 0.3; kill -9 $PPID; }"
    before = agent.play_until_killed(sh("echo one >> log"), [sh("echo also >> other"), sh(dying)])
    assert agent.log()["state"] == "crashed"
    requests = agent.play(sh("cat log other"), "Done.", say=None)
    # A harness either runs the step again or drops it. The files must agree with what the model is told.
    repeated = "echo two" in str(requests[0]["messages"])
    assert (workspace / "log").read_text() == ("one\ntwo\n" if repeated else "one\n")
    assert [path.read_text() for path in workspace.glob("other")] == (["also\n"] if repeated else [])
    assert requests[0]["messages"][: len(before[1]["messages"])] == before[1]["messages"]


def test_a_turn_with_no_config_keeps_what_the_run_excludes(agent, workspace):
    (workspace / ".env").write_text("first")
    agent.config = {"exclude": [".env"]}
    agent.play(sh("touch x"), "Done.")
    agent.config = None
    agent.play(sh("ls"), sh("echo second > .env"), "Done.", say="Go on.")
    assert ".env" not in str([each["changed"] for each in agent.log()["checkpoints"]])
