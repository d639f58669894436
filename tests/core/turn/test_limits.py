"""What a harness can say of itself to hold the core back, and the authors that it settles afterwards."""

import threading

import pytest

from agentrewind import RewindError
from agentrewind.adapter import Obstacle, PreparedRun, saved_run
from tests.command import in_process
from tests.minimal.harness import Minimal


class Limited(Minimal):
    read_only, in_the_way = False, None

    def is_read_only(self):
        return self.read_only

    def obstacle(self):
        return self.in_the_way

    def confined(self, script):
        return f"echo confined >> ../ran; {script}"

    def use(self, turn, tool, **arguments):
        with turn.tool(call := self.call(tool, **arguments)):
            text = self.result(call, *turn.answer(call)).text
        turn.before_model()
        return text


@pytest.fixture
def harness():
    harness = Limited()
    harness.say("Go.")
    return harness


def step(turn, harness, workspace):
    turn.before_model()
    with turn.tool(call := harness.call("edit")):
        (workspace / "x").touch()
    harness.result(call, "The same.", failed=True)
    turn.before_model()


def test_nothing_but_a_person_moves_a_read_only_agents_files(harness, workspace):
    config = {"tools": "all", "checks": ["false"], "restore_best": True, "on_stall": "rewind"}
    with harness.open("run", workspace, config=config) as turn:
        turn.before_model()
        assert not turn.finish().over
        step(turn, harness, workspace)
        harness.read_only = True
        for _ in range(3):
            step(turn, harness, workspace)
        asked = {"rewind": {"lesson": "No."}, "read_checkpoint": {"path": ".", "copy_to": "old"}}
        assert all("read-only" in harness.use(turn, tool, checkpoint=0, **more) for tool, more in asked.items())
        assert "read-only" in harness.use(turn, "find_break", command="true")
        assert "Refused" not in harness.use(turn, "read_checkpoint", checkpoint=0, path=".")
        assert turn.finish().status == "finished" and not turn.finish(by_model=False).at_best
        assert (workspace / "x").exists() and (workspace.parent / "ran").read_text() == "confined\n"
        assert turn.rewind(0) is None and not (workspace / "x").exists()


def test_a_persons_rewind_waits_for_an_obstacle_that_will_pass(harness, workspace):
    with harness.open("run", workspace) as turn:
        step(turn, harness, workspace)
        harness.in_the_way = Obstacle("BUSY", will_pass=True)
        in_process("rewind", "run", 0)
        assert "BUSY" in harness.use(turn, "rewind", checkpoint=0, lesson="No.")
        assert turn.finish().over
    assert (workspace / "x").exists()
    harness.in_the_way = None
    with harness.open("run", workspace):
        assert not (workspace / "x").exists()


def test_checks_that_are_stopped_have_no_result(harness, workspace):
    (stop := threading.Event()).set()
    with harness.open("run", workspace, config={"checks": ["sleep 200"]}) as turn:
        turn.before_model()
        verdict = turn.finish(stop=stop)
    assert (verdict.over, verdict.message, len(harness.messages)) == (False, None, 1)


@pytest.mark.parametrize("is_collected", [False, True])
def test_only_a_change_that_is_disowned_stays_and_one_that_gc_took_does_no_harm(harness, workspace, is_collected):
    with harness.open("run", workspace) as turn:
        turn.before_model()
        assert turn.look() is None
        changes = {}
        for name in ("agents", "mine", "later"):
            (workspace / name).write_text(name)
            changes[name] = turn.look()
        assert changes["mine"].paths == [str(workspace / "mine")]
        if is_collected:
            in_process("gc")
        turn.disown([changes["mine"]])
        harness.use(turn, "rewind", checkpoint=0, lesson="No.")
    assert [each.name for each in workspace.iterdir()] == ["mine"] * (not is_collected)
    in_process("verify")


def test_a_prepared_run_is_kept_only_once_it_has_a_checkpoint(harness, workspace):
    with pytest.raises(RewindError, match="not a directory"):
        PreparedRun.prepare("run", workspace / "missing", harness.name)
    PreparedRun.prepare("run", workspace, harness.name).drop_if_unused()
    assert saved_run("run") is None
    prepared = PreparedRun.prepare("run", workspace, harness.name)
    with harness.open("run", workspace) as turn:
        turn.before_model()
    prepared.drop_if_unused()
    assert prepared.context(0).transcript[0].text == "Go." and prepared.pointers() == {0: None}
