"""How long the model's budget of rewinds lasts."""

import pytest

from tests.core.mirror.replicas import Thread


@pytest.mark.parametrize(("per", "is_renewed"), [("conversation", False), ("task", True)])
def test_only_a_new_task_renews_it(workspace, per, is_renewed):
    thread = Thread()

    def opened(text=None):
        if text:
            thread.say(text)
        turn = thread.open("job", workspace, config={"max_rewinds": 1, "max_rewinds_per": per})
        thread.boundary(turn)
        return turn

    def is_refused(turn, lesson):
        text, failed = thread.rewind(turn, 0, lesson)
        assert failed == ("No rewinds are left" in text)
        return failed

    with opened("First task.") as turn:
        assert not is_refused(turn, "One.")
        assert is_refused(turn, "Two.")
    # The turn was only paused.
    with opened("Go on.") as turn:
        assert is_refused(turn, "Three.")
        thread.reply(turn)
    # The next agent of a team, at work on the same request.
    with opened() as turn:
        assert is_refused(turn, "Three again.")
        thread.reply(turn)
    with opened("Second task.") as turn:
        assert is_refused(turn, "Four.") != is_renewed
        # That went back to before the task began, and carried its message along.
        assert is_refused(turn, "Five.")
