"""The `tools` key, and `give_up`."""

import pytest

from agentrewind import RewindError
from agentrewind.adapter import tool_schemas
from tests.core.past.support import modelled

ALL = ["list_checkpoints", "rewind", "read_checkpoint", "find_break", "give_up"]
CHECKS = ["test -e a", "test -e b"]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ALL[:2]),
        ("tools: all", ALL[:4]),
        ("tools: all\nchecks: [make]", ALL),
        ("tools: [find_break, rewind]", ["rewind", "find_break"]),
        ("tools: []", []),
        ("tools: all\nablate: [tools]", []),
    ],
)
def test_the_key_chooses_the_tools(tmp_path, text, names):
    (tmp_path / "config.yaml").write_text(text)
    assert [tool["name"] for tool in tool_schemas(tmp_path / "config.yaml")] == names


def test_a_wrong_name_is_refused_with_the_right_ones():
    with pytest.raises(RewindError, match=r"(?s)tools.*find_break"):
        tool_schemas({"tools": ["findbreak"]})


def test_a_tool_that_is_not_offered_does_not_run(workspace):
    with modelled(workspace, tools=None, checks=CHECKS) as model:
        model.sh("touch a")
        model.is_refused("read_checkpoint", checkpoint=1, path="a", copy_to="b")
        model.is_refused("find_break", command="touch ../ran")
        model.is_refused("give_up", reason="No.")
        assert not model.turn.gave_up
    assert not (workspace / "b").exists() and not (workspace.parent / "ran").exists()


def test_without_checks_there_is_no_giving_up(workspace):
    with modelled(workspace) as model:
        assert "no such tool" in model.is_refused("give_up", reason="No.")


@pytest.mark.parametrize("restore_best", [False, True])
def test_giving_up_ends_the_run_as_failed_with_the_reason(workspace, restore_best):
    with modelled(workspace, checks=CHECKS, restore_best=restore_best) as model:
        model.sh("touch a")
        model.turn.before_model()
        model.harness.say("Done.", "assistant")
        assert not model.turn.finish().over
        model.sh("rm a")
        for reason in (None, " ", "x" * 2_001):
            assert "`reason`" in model.is_refused("give_up", reason=reason)
        model.gets("give_up", reason="There is no b")
        assert model.turn.gave_up
        verdict = model.turn.finish()
    assert verdict.status == "failed" and "gave up: There is no b. Checkpoint 2 had the most" in verdict.message
    assert (workspace / "a").exists() == restore_best


def test_giving_up_keeps_work_that_is_better_than_any_submitted(workspace):
    with modelled(workspace, checks=CHECKS, restore_best=True) as model:
        model.turn.before_model()
        assert not model.turn.finish().over
        model.sh("touch a")
        model.gets("give_up", reason="There is no b")
        verdict = model.turn.finish()
    assert verdict.status == "failed" and "1 of 2 checks" in verdict.message and (workspace / "a").exists()


def test_a_step_cannot_both_rewind_and_give_up(workspace):
    with modelled(workspace, checks=CHECKS) as model:
        model.gets("rewind", checkpoint=0, lesson="Again.")
        assert model.in_same_step("give_up", reason="No.").failed and not model.turn.gave_up
        model.gets("give_up", reason="No.")
        assert model.in_same_step("rewind", checkpoint=0, lesson="Once more.").failed
