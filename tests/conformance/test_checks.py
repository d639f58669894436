from tests.script import LIST, last, sh

CHECKS = [{"id": "a", "run": "test -e a"}, {"id": "b", "run": "echo b is missing; test -e b"}]


def test_the_first_failure_goes_back_and_the_agent_continues(agent, tmp_path):
    agent.config = {"checks": [*CHECKS, "echo ran >> ../third"]}
    requests = agent.play(sh("touch a"), "Done.", LIST, sh("touch b"), "Done.")
    assert "1 of 3 checks passed" in last(requests[2])
    assert "b is missing" in last(requests[2])
    assert "checks at 2: 1/3, failed: b" in last(requests[3])
    assert (tmp_path / "third").read_text() == "ran\n"
    assert agent.status == "passed"


def test_a_failed_run_can_return_to_its_best_and_go_on_from_there(agent, workspace):
    agent.config = {"checks": CHECKS, "restore_best": True}
    first = agent.play(sh("touch a"), "Done.", sh("rm a"), *["Done."] * 5)
    assert (workspace / "a").exists()
    requests = agent.play(sh("touch b"), "Done.", say="Try once more.")
    assert requests[0]["messages"][:-2] == first[2]["messages"]
    assert last(requests[0]) == "Try once more."
    assert agent.status == "passed"
