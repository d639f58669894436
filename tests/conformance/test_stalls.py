from tests.script import everything, last, sh

NOTICE = "You may be stuck"


def test_the_same_action_with_the_same_result_three_times(agent):
    requests = agent.play(sh("touch x"), *[sh("cat missing")] * 4, "Done.")
    assert NOTICE not in everything(requests[3])
    assert f"{agent.dialect.listed('cat missing')} has given the same result three times" in last(requests[4])
    assert everything(requests[-1]).count(NOTICE) == 1


def test_a_stall_can_rewind_with_a_lesson_made_of_the_evidence(agent, workspace):
    agent.config = {"on_stall": "rewind"}
    requests = agent.play(sh("touch good"), *[sh("echo x >> junk; cat missing")] * 3, "Done.")
    assert requests[4]["messages"][:-1] == requests[1]["messages"]
    assert "the same result three times" in last(requests[4])
    assert [path.name for path in workspace.iterdir()] == ["good"]
    assert agent.log()["rewinds"][0]["by"] == "stall"
