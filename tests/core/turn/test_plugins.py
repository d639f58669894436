"""Plugins that judge checks and spot stalls."""

from contextlib import closing

import pytest

from agentrewind import plugins
from agentrewind.adapter import Context, Message, Recovery, ToolCall, tool_schemas

CONTEXT = Context([Message("task", "user", "Do the task.")])


def opened(workspace, **config):
    recovery = Recovery("job", workspace, harness="test", config=config)
    recovery.begin(None, CONTEXT.transcript)
    return closing(recovery)


def test_a_plugin_runs_the_checks_it_knows_and_the_shell_runs_the_rest(workspace, plug_in):
    class Reviewer:
        @plugins.hookimpl
        def agentrewind_check(self, command):
            return plugins.CheckResult(False, "Too long.") if command == "review" else None

    plug_in(Reviewer())
    with opened(workspace, checks=["touch ran", "review"]) as recovery:
        recovery.step(CONTEXT)
        verdict = recovery.submit(CONTEXT)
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
    with opened(workspace) as recovery:
        assert "the build is red" in recovery.step(CONTEXT).message
        assert recovery.step(CONTEXT) is None
    assert "failed in agentrewind_stall" in caplog.text


def test_a_check_of_ordered_criteria_is_judged_by_its_criterion(workspace, plug_in):
    results = [("b", 0.25), ("b", 0.25), ("d", 0.75), *[("c", 0.5)] * 5]

    class Verifier:
        @plugins.hookimpl
        def agentrewind_check(self):
            return plugins.CheckResult(False, "Not yet.", *results.pop(0))

    plug_in(Verifier())
    notices = []
    with opened(workspace, checks=["verify"]) as recovery:
        while results:
            while change := recovery.step(CONTEXT):
                notices.append(change.event["evidence"])
            verdict = recovery.submit(CONTEXT)
            assert (verdict.status == "continue") == bool(results)
    assert notices == [
        "the check `b` has failed again",
        "the check `c` passed at checkpoint 3 and fails now",
        "the check `c` has failed again",
    ]
    assert verdict.message.endswith("Checkpoint 3 had the most progress, 75% of the checks.")


def test_ablated_tools_are_neither_offered_nor_answered(workspace):
    assert [each["name"] for each in tool_schemas({"ablate": ["tools"]}, shell=True)] == ["shell"]
    with opened(workspace, ablate=["tools"]) as recovery:
        recovery.step(CONTEXT)
        _, failed = recovery.answer(ToolCall("1", "rewind", {"checkpoint": 0, "lesson": "Try again."}))
        assert failed and not recovery.rewind_asked


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ({"command": "echo hi", "timeout": "5"}, ("hi\n", False)),
        ({"command": "true", "timeout": "soon"}, ("`timeout` must be a number of seconds, not 'soon'.", True)),
        ({}, ("None is not a command. Give text without NUL characters.", True)),
    ],
)
def test_the_shell_tool_takes_what_models_send(workspace, arguments, answer):
    with opened(workspace) as recovery:
        assert recovery.answer_shell(ToolCall("1", "shell", arguments)) == answer
