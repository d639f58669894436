"""Plugins that judge checks and spot stalls."""

from contextlib import closing

from agentrewind import plugins
from agentrewind.adapter import Context, Message, Recovery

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
