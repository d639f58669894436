from tests.script import everything, last, sh

NOTICE = "You may be stuck"


def test_the_same_check_failing_again_gets_one_notice(agent):
    agent.config = {"checks": ["test -e a"]}
    requests = agent.play("Done.", "Done.", "Done.", sh("touch a"), "Done.")
    assert NOTICE not in everything(requests[1])
    assert "the check `test -e a` has failed again" in last(requests[2])
    assert everything(requests[-1]).count(NOTICE) == 1


def test_a_regression_suggests_the_last_checkpoint_where_the_check_passed(agent):
    agent.config = {"checks": ["test -e a", "test -e b"]}
    requests = agent.play(sh("touch a"), "Done.", sh("mv a b"), "Done.", sh("touch a"), "Done.")
    assert "`test -e a` passed at checkpoint 2 and fails now" in last(requests[4])
    assert "to checkpoint 2" in last(requests[4])


def test_a_file_flipping_between_two_states(agent, workspace):
    (workspace / "f").write_text("a\n")
    requests = agent.play(sh("echo b > f"), sh("echo a > f"), sh("printf 'b\\n' > f"), "Done.")
    assert "f has flipped between the same two states" in last(requests[3])


def test_an_ordinary_edit_and_test_loop_gets_no_notice(agent):
    rounds = [step for n in range(5) for step in (sh(f"echo {n} > app.py"), sh("grep -q 4 app.py"))]
    assert NOTICE not in everything(agent.play(*rounds, "Done.")[-1])


def test_polling_gets_no_notice(agent):
    polls = [*[sh("sleep 0; test -e built")] * 4, *[sh("test -e built"), sh("sleep 0")] * 3]
    assert NOTICE not in everything(agent.play(*polls, "Done.")[-1])


def test_notices_can_be_turned_off(agent):
    agent.config = {"on_stall": "off"}
    assert NOTICE not in everything(agent.play(*[sh("cat missing")] * 3, "Done.")[-1])
