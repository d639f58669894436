from agentrewind import plugins
from tests.script import sh


def test_a_rewind_that_is_queued_during_the_checks_holds_back_the_finish(agent, workspace, plug_in):
    class Person:
        asked = False

        @plugins.hookimpl
        def agentrewind_event(self, event):
            if event.kind == "check" and not self.asked:
                self.asked = agent.command("rewind", 0)

    plug_in(Person())
    agent.config = {"checks": ["true"]}
    requests = agent.play(sh("touch bad"), "Done.", "Done.")
    assert not (workspace / "bad").exists()
    assert requests[2]["messages"][:-1] == requests[0]["messages"]
