"""Conversations, directories and mirrors that have fallen out of step with a run that has replicas."""

import pytest

from agentrewind import RewindError
from agentrewind.adapter import Mark, Token
from tests.command import agentrewind
from tests.core.mirror.replicas import Thread

CUT_SHORT, OUT_OF_STEP, LOST_ANSWER = "was cut short", "fallen out of step", "answer to one of your calls was lost"
STANDS, ELSEWHERE = "still stands: shell(git push)", "not in this store"


def told(thread, text):
    return sum(text in each for each in thread.notes())


def stands_at(thread, position):
    thread.position = lambda: position


def marks(replica, key, **files):
    """A whole turn of a harness that has checkpoints of its own, and ends at the one called `key`."""
    with replica.open("Go on.") as turn:
        for name, text in files.items():
            replica.thread.step(turn, replica.writing(name, text))
        replica.thread.reply(turn)
        turn.mark(key)
    stands_at(replica.thread, Mark(key))


def dies_in_an_effect(replica, network):
    turn = replica.open("Deploy.")
    call = replica.thread.call("shell", command="git push")
    turn.mark("tools")
    with turn.tool(call):
        network.cut()
    with pytest.raises(RewindError):
        turn.close()


@pytest.mark.parametrize("kind", ["token", "team", "mark", "travel"])
def test_only_a_chosen_point_takes_back_another_replicas_turn(a, b, thread, kind):
    marks(a, "first", one="1")
    token, messages = thread.token, list(thread.messages)
    marks(b, "second", precious="2")
    thread.messages = messages
    here = Token(token, messages, travelling=kind == "travel", lacks_later_work=kind == "team")
    stands_at(thread, Mark("first") if kind == "mark" else here)
    with a.turn("Late."):
        is_kept = kind != "travel"
        assert ("precious" in a.files()) == is_kept
        assert [each.role for each in thread.messages].count("tool") == 1 + is_kept
        assert (told(thread, OUT_OF_STEP), thread.said()[-1]) == (is_kept, "Late.")


def test_a_run_that_was_never_pushed_is_not_displaced(a, b, config, url):
    a.config = None
    a.writes(work="weeks")
    with pytest.raises(RewindError, match=r"neither this store nor the mirror.*agentrewind push job"):
        b.open("Second.")
    agentrewind("push", "job", url, "--store", a.store)
    with b.turn():
        assert b.files() == {"work": "weeks"}


def test_a_copied_conversation_starts_a_run_of_its_own(a, thread, config):
    a.writes(one="1")
    thread.last_run = lambda name: "job"
    with thread.open("copy", a.workspace, store=a.store, config=config) as turn:
        thread.boundary(turn)
    assert not told(thread, ELSEWHERE)


def test_two_runs_in_one_directory_each_get_their_own_files_back(a, b, config):
    a.writes(one="1")
    other = Thread()
    other.say("Another task.")
    b.workspace.mkdir(parents=True)
    with other.open("other", b.workspace, store=b.store, config=config) as turn:
        other.boundary(turn)
        other.step(turn, b.writing("theirs", "2"))
    b.writes()
    assert b.files() == {"one": "1"}
    with other.open("other", b.workspace, store=b.store, config=config):
        assert b.files() == {"theirs": "2"}


def test_runs_go_on_sharing_a_directory_that_was_once_found_empty(a, b, config):
    b.workspace, other = a.workspace, Thread()
    a.writes(one="1")
    other.say("Another task.")
    with other.open("other", b.workspace, store=b.store, config=config) as turn:
        other.boundary(turn)
        other.step(turn, (b.workspace / "one").unlink)
    b.writes()
    (b.workspace / "mine").write_text("by hand")
    with other.open("other", b.workspace, store=b.store, config=config):
        assert b.files() == {"one": "1", "mine": "by hand"}


@pytest.mark.parametrize("kind", ["travel", "mark"])
def test_the_model_hears_of_an_effect_that_a_replica_died_in(a, b, thread, network, kind):
    a.writes(one="1")
    token = thread.token
    dies_in_an_effect(a, network)
    if kind == "travel":
        del thread.messages[-2:]
    stands_at(thread, Mark("tools") if kind == "mark" else Token(token, thread.messages, travelling=True))
    with b.open():
        # No call is left that would run again.
        assert not thread.messages[-1].calls
        assert (told(thread, CUT_SHORT), told(thread, STANDS)) == (1, 1)


def test_an_answer_that_is_dropped_with_its_step_is_reported(a, b, thread, network, warnings):
    dies_in_an_effect(a, network)
    thread.brings_answer = True
    with b.open():
        assert told(thread, LOST_ANSWER) == 1
    assert any("answer was lost" in each for each in warnings())


def test_an_answer_that_a_dead_replica_had_is_reported(a, b, thread, network):
    with a.open("Ask me.") as turn:
        turn.person_answered((call := thread.call("ask")).id)
    turn = thread.open("job", a.workspace, store=a.store, config=a.config)
    network.cut()
    thread.result(call, "Yes.")
    with pytest.raises(RewindError):
        turn.close()
    with b.open():
        assert told(thread, LOST_ANSWER) == 1


def test_a_message_that_gets_its_id_late_is_not_repeated(a, b, thread, network):
    dies_in_an_effect(a, network)
    thread.messages[0] = thread.messages[0]._replace(id="real")
    with b.open("Deploy."):
        assert thread.said() == ["Deploy.", "Deploy."]
        assert "real" not in [each.id for each in thread.messages]


def test_the_same_words_with_another_picture_are_a_new_message(a, b, thread, network):
    dies_in_an_effect(a, network)
    del thread.messages[:]
    thread.say("Deploy.", attachments=["another picture"])
    with b.open():
        assert [each.attachments for each in thread.messages if each.attachments] == [["another picture"]]


@pytest.mark.parametrize("said", [{}, {"shared_workspace": True}])
def test_a_pushed_run_writes_nothing_in_a_shared_directory(a, b, config, url, said):
    a.config, b.config, b.workspace = {}, config | said, a.workspace
    a.writes(one="1")
    agentrewind("push", "job", url, "--store", a.store)
    (a.workspace / "mine").write_text("by hand")
    b.writes(two="2")
    assert b.files() == {"one": "1", "mine": "by hand", "two": "2"}


def test_a_run_brings_its_files_to_an_empty_shared_directory(a, b, config, url):
    a.config, b.config = {"mirror": url}, config | {"shared_workspace": True}
    a.writes(one="1")
    b.workspace.mkdir(parents=True)
    with b.turn():
        assert b.files() == {"one": "1"}


def test_marks_from_before_replicas_are_sent_and_never_missed_in_silence(a, b, thread, config):
    a.config = config | {"replicas": False}
    stands_at(thread, Mark(None))
    marks(a, "first", one="1")
    marks(a, "second", two="2")
    marks(b, "third", three="3")
    assert [each for each in thread.notes() if "workspace is now" not in each] == []

    stands_at(thread, travel := Mark("first", travelling=True))
    marks(b, "fourth")
    assert (len(b.files()), told(thread, "whose files were not saved")) == (3, 1)

    a.config = config
    marks(a, "fifth")
    stands_at(thread, travel)
    with b.open():
        assert b.files() == {"one": "1"}


def test_marks_are_sent_as_replicas_are_switched_on(a, b, thread, config):
    a.config = config | {"replicas": False}
    stands_at(thread, Mark(None))
    marks(a, "first", one="1")
    marks(a, "second", two="2")
    a.config = config
    marks(a, "third")
    stands_at(thread, Mark("first", travelling=True))
    with b.open():
        assert b.files() == {"one": "1"}


@pytest.mark.parametrize(("last_run", "is_told"), [(None, False), ("job", False), ("far away", True), ("new", True)])
def test_without_replicas_only_a_run_that_is_elsewhere_is_a_gap(a, thread, last_run, is_told):
    a.config = None
    a.writes()
    thread.last_run = lambda name: last_run
    stands_at(thread, Mark("unknown"))
    with thread.open("new", a.workspace, store=a.store) as turn:
        thread.boundary(turn)
    assert told(thread, ELSEWHERE) == is_told
