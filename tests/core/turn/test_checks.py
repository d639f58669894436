from tests.listener import Listener
from tests.script import LIST, everything, last, rewind, sh

CHECKS = [{"id": "a", "run": "test -e a"}, {"id": "b", "run": "echo b is missing; test -e b"}]


def test_own_feedback_hides_the_command_and_its_output(agent):
    agent.config = {"checks": [{"run": "echo SECRET; test -e a", "feedback": "Something is missing."}]}
    requests = agent.play("Done.", LIST, rewind(0), sh("touch a"), "Done.")
    assert "Something is missing." in last(requests[1])
    assert not any("SECRET" in everything(request) for request in requests)


def test_a_check_that_hangs_is_stopped(agent):
    agent.config = {"checks": [{"run": "test -e a || sleep 600", "timeout": 1}]}
    assert "Stopped after 1 s" in last(agent.play("Done.", sh("touch a"), "Done.")[1])


def test_five_same_failures_end_the_run_and_name_the_best_checkpoint(agent, workspace, plug_in):
    events = plug_in(Listener())
    agent.config = {"checks": CHECKS}
    agent.play(sh("touch a"), "Done.", sh("rm a"), *["Done."] * 5)
    assert agent.status == agent.log()["state"] == "failed"
    assert "Checkpoint 2 had the most progress, 1 of 2" in events.of("end")[0]["message"]
    assert not (workspace / "a").exists()


def test_what_a_check_writes_is_rewound(agent, workspace):
    agent.config = {"checks": ["test -e a || { touch litter; exit 1; }"]}
    requests = agent.play("Done.", rewind(0), sh("touch a"), "Done.")
    assert not (workspace / "litter").exists()
    assert "The last check that failed: `test -e a" in last(requests[2])
