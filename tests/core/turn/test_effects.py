import pytest

from agentrewind import plugins
from tests.script import last, rewind, sh


def test_an_effect_is_recorded_before_its_call_runs(agent):
    agent.config = {"effects": [{"command": "deploy"}]}
    agent.play_until_killed(sh("echo deploy; kill -9 $PPID"))
    preview = agent.command("rewind", 0, "--dry-run")
    assert f"would cross this outside effect: {agent.dialect.shell}(echo deploy" in preview


def test_the_model_may_not_cross_a_barrier(agent, workspace):
    agent.config = {"effects": [{"command": "deploy", "barrier": True}]}
    requests = agent.play(sh("touch deploy"), sh("touch x"), rewind(0), rewind(1), "Done.")
    assert "cannot be taken back" in last(requests[3])
    assert [path.name for path in workspace.iterdir()] == ["deploy"]


@pytest.mark.parametrize(("works", "said"), [(True, "effect was undone"), (False, "undoing it failed: no access")])
def test_a_plugin_can_undo_an_effect(agent, plug_in, works, said):
    asked = []

    class Undoer:
        @plugins.hookimpl
        def agentrewind_undo_effect(self, effect):
            asked.append((effect.id, effect.arguments))
            if not works:
                raise RuntimeError("no access")
            return True

    plug_in(Undoer())
    agent.config = {"effects": [{"tool": agent.dialect.shell, "id": "mail"}]}
    assert said in last(agent.play(sh("echo hello"), rewind(0), "Done.")[-1])
    assert asked == [("mail", {"command": "echo hello"})]
