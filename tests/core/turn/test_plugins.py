"""Plugins that judge checks and spot stalls."""

import json

import pytest

from agentrewind import RewindError, plugins
from agentrewind.adapter import Message, ToolCall, tool_schemas
from tests.command import in_process
from tests.minimal.harness import Minimal


def opened(workspace, harness=None, **config):
    return (harness or Minimal()).open("job", workspace, config=config)


def test_a_plugin_runs_the_checks_it_knows_and_the_shell_runs_the_rest(workspace, plug_in):
    class Reviewer:
        @plugins.hookimpl
        def agentrewind_check(self, command):
            return plugins.CheckResult(False, "Too long.") if command == "review" else None

    plug_in(Reviewer())
    with opened(workspace, checks=["touch ran", "review"]) as turn:
        turn.before_model()
        verdict = turn.finish()
    assert (workspace / "ran").exists()
    assert (verdict.status, verdict.message.splitlines()[-1]) == ("continue", "Too long.")


def test_a_plugin_adds_a_stall_signal_and_a_broken_one_stops_nothing(workspace, plug_in, caplog):
    class Signal:
        @plugins.hookimpl
        def agentrewind_stall(self, steps):
            return plugins.Stall("the build is red", steps[0].checkpoint)

    class Broken:
        @plugins.hookimpl
        def agentrewind_stall(self):
            raise ValueError("bug")

    plug_in(Signal()), plug_in(Broken())
    with opened(workspace, harness := Minimal()) as turn:
        turn.before_model()
    (notice,) = harness.messages
    assert "the build is red" in notice.text
    assert "failed in agentrewind_stall" in caplog.text


def test_a_plugins_stall_with_no_checkpoint_gets_a_notice_and_no_rewind(workspace, plug_in):
    class Signal:
        @plugins.hookimpl
        def agentrewind_stall(self):
            return plugins.Stall("the build is red")

    plug_in(Signal())
    with opened(workspace, harness := Minimal(), on_stall="rewind") as turn:
        for text in "AB":
            harness.say(text)
            assert turn.before_model() == "ready"
    assert [(event["evidence"], event["checkpoint"]) for event in harness.events] == [("the build is red", None)]


def test_a_check_of_ordered_criteria_is_judged_by_its_criterion(workspace, plug_in):
    results = [("b", 0.25), ("b", 0.25), ("d", 0.75), *[("c", 0.5)] * 5]

    class Verifier:
        @plugins.hookimpl
        def agentrewind_check(self):
            return plugins.CheckResult(False, "Not yet.", *results.pop(0))

    plug_in(Verifier())
    with opened(workspace, harness := Minimal(), checks=["verify"]) as turn:
        while results:
            turn.before_model()
            verdict = turn.finish()
            assert (verdict.status == "continue") == bool(results)
    assert [event["evidence"] for event in harness.events[:-1]] == [
        "the check `b` has failed again",
        "the check `c` passed at checkpoint 3 and fails now",
        "the check `c` has failed again",
    ]
    assert verdict.message.endswith("Checkpoint 3 had the most progress, 75% of the checks.")


def test_ablated_tools_are_neither_offered_nor_answered(workspace):
    assert [each["name"] for each in tool_schemas({"ablate": ["tools"]}, shell=True)] == ["shell"]
    with opened(workspace, ablate=["tools"]) as turn:
        turn.before_model()
        _, failed = turn.answer(ToolCall("1", "rewind", {"checkpoint": 0, "lesson": "Try again."}))
        assert failed and not turn.rewind_asked


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ({"command": "echo hi", "timeout": "5"}, ("hi\n", False)),
        ({"command": "true", "timeout": "soon"}, ("`timeout` must be a number of seconds, not 'soon'.", True)),
        ({}, ("None is not a command. Give text without NUL characters.", True)),
    ],
)
def test_the_shell_tool_takes_what_models_send(workspace, arguments, answer):
    with opened(workspace) as turn:
        assert turn.answer(ToolCall("1", "shell", arguments)) == answer


def test_a_criterion_may_be_a_number_and_text_a_subclass(workspace, plug_in):
    class Text(str):
        pass

    class Share(float):
        pass

    class Verifier:
        @plugins.hookimpl
        def agentrewind_check(self):
            return plugins.CheckResult(False, "Not yet.", 3, Share(0.5))

    plug_in(Verifier())
    with opened(workspace, checks=["verify"]) as turn:
        turn.before_model()
        turn.finish()
        turn.before_model()
        assert turn.rewind(0, Text("Start again.")) is None
    log = json.loads(in_process("log", "job", "--json"))
    assert (log["checkpoints"][1]["checks"]["failed"], log["rewinds"][0]["lesson"]) == ("3", "Start again.")


def test_a_value_that_could_not_be_read_back_is_not_saved(workspace):
    harness = Minimal([Message(1, "user", "Hi.")])
    with opened(workspace, harness) as turn, pytest.raises(RewindError, match=r"wrong type.*last_message"):
        turn.before_model()
    assert json.loads(in_process("log", "job", "--json"))["checkpoints"] == []


def test_a_stall_of_the_wrong_type_stops_no_later_checkpoint(workspace, plug_in):
    class Signal:
        @plugins.hookimpl
        def agentrewind_stall(self):
            return plugins.Stall("the build is red", "the first")

    plug_in(Signal())
    with opened(workspace, harness := Minimal()) as turn:
        for text in "AB":
            harness.say(text)
            turn.before_model()
    log = json.loads(in_process("log", "job", "--json"))
    assert (len(log["checkpoints"]), log["state"]) == (2, "idle")
