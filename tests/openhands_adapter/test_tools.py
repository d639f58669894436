"""The tools that the `tools` key adds, crossed with OpenHands' own features."""

from tests.openhands_adapter.chat import FINISH
from tests.script import everything, find_break, give_up, last, read, sh

ALL = {"config": {"tools": "all", "checks": ["test -e done"]}}


def test_giving_up_is_stuck_even_beside_a_finish(start, mode):
    chat = start(agent=ALL, mode=mode)
    chat.play([give_up("No way."), FINISH])
    assert chat.status == ("stuck", "failed")
    requests = chat.play(sh("touch done"), FINISH, say="Try again.")
    assert "gave up: No way." in everything(requests[0])
    assert chat.status == ("finished", "passed")


def test_a_person_can_list_and_rewind_when_the_model_cannot(start, workspace):
    chat = start(agent={"config": {"tools": ["read_checkpoint"]}})
    chat.play(sh("touch bad"), FINISH)
    chat.play(say="/rewind")
    assert "0: shell(touch bad)" in chat.reply
    chat.play(FINISH, say="/rewind 0")
    assert not (workspace / "bad").exists()


def test_a_registered_secret_is_masked_in_an_old_file(start, workspace):
    (workspace / "done").write_text("TOKEN=hunter2-hunter2\n")
    requests = start(agent=ALL, secrets={"TOKEN": "hunter2-hunter2"}).play(read(0, "done"), FINISH)
    assert "TOKEN=" in last(requests[1]) and "hunter2" not in last(requests[1])


def test_an_interrupt_ends_a_search(start, tmp_path):
    chat = start(agent=ALL)
    search = find_break(f"touch {tmp_path}/began; sleep 3000", timeout=3000)
    chat.interrupt_at(tmp_path / "began", sh("touch done"), search)
    chat.play(FINISH, say="Go on.")
    assert chat.status == ("finished", "passed")
