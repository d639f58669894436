"""A client leaves a conversation for another, and comes back."""

import pytest

from tests.command import in_process
from tests.gateway.support import heard, log, names, only, wait_for
from tests.script import LIST, rewind, sh


def test_a_new_conversation_starts_afresh_and_the_old_one_can_be_taken_up_again(gateway, model, workspace, rewound):
    model.script = [sh("touch other"), rewind(1), "Done.", rewind(0, "ANOTHER"), "Done."]
    gateway.talker().work("Another task.", workspace)
    assert "LESSON" not in heard(model) and "no checkpoint 1" in heard(model)
    rewound.work("Where were we?", workspace)
    assert "LESSON" in heard(model, -2) and "Another conversation has had the files" in heard(model, -2)
    assert "RUINED" not in heard(model, -2) and "Another task" not in heard(model, -2)
    assert names(workspace) == ["other"]


def test_a_persons_rewind_waits_for_its_conversation_to_be_taken_up_again(gateway, model, workspace, rewound):
    in_process("rewind", "run", 0, "--lesson", "MINE")
    model.script = ["Hello.", "Done."]
    gateway.talker().work("A quick question.", workspace)
    rewound.work("Go on.", workspace)
    assert "MINE" in heard(model) and "Go on." in heard(model) and "touch good" not in heard(model)


@only("chat")
@pytest.mark.parametrize("has_a_third", [False, True])
def test_nor_is_it_lost_when_another_conversation_has_followed_it(gateway, model, workspace, rewound, has_a_third):
    model.script, other = ["Hello.", "Fine.", "Done.", "Done."], gateway.talker()
    other.work("A quick question.", workspace)
    in_process("rewind", "run", 0)
    other.work("And now?", workspace)
    if has_a_third:
        gateway.talker().work("Another question.", workspace)
    rewound.work("Go on.", workspace)
    assert "touch good" not in heard(model) and "Go on." in heard(model)


@only("chat")
@pytest.mark.parametrize("to_its_end", [False, True])
@pytest.mark.parametrize("by_undo", [False, True])
def test_one_that_another_has_followed_and_left_again_changes_nothing(
    gateway, model, workspace, rewound, to_its_end, by_undo
):
    model.script, other, end = ["Hello.", "Fine.", rewind(0), "Done."], gateway.talker(), log()["head"]
    other.work("A quick question.", workspace)
    others = log()["head"]
    in_process("rewind", "run", end if to_its_end else 0)
    other.work("ELSEWHERE", workspace)
    in_process(*["undo", "run"] if by_undo else ["rewind", "run", others])
    rewound.work("Go on.", workspace)
    assert "touch good" in heard(model, -2) and "ELSEWHERE" not in heard(model, -2) + heard(model)
    assert names(workspace) == []


@only("chat")
@pytest.mark.parametrize("then", ["restore", "rewind", "undo"])
def test_nor_after_a_further_command(gateway, model, workspace, rewound, then):
    model.script = [sh("touch wanted junk"), "Done.", "Hello.", "Done."]
    rewound.work("ABANDONED", workspace)
    in_process("rewind", "run", 1)
    in_process(then, "run", *{"restore": [log()["rewinds"][-1]["saved"], "wanted"], "rewind": [0], "undo": []}[then])
    gateway.talker().work("A quick question.", workspace)
    rewound.work("Go on.", workspace)
    assert heard(model).count("ABANDONED") == heard(model).count("touch wanted junk") == (then == "undo")
    assert names(workspace) == {"restore": ["good", "wanted"], "rewind": [], "undo": ["good", "junk", "wanted"]}[then]


@only("chat")
@pytest.mark.parametrize("then", ["nothing", "a third", "undo"])
def test_nor_when_it_was_made_from_another_conversation(gateway, model, workspace, rewound, then):
    model.script = ["Fine.", "Hello.", "Done.", "Done."]
    rewound.work("ABANDONED", workspace)
    gateway.talker().work("A quick question.", workspace)
    in_process("rewind", "run", 0)
    if then == "a third":
        gateway.talker().work("Another question.", workspace)
    if then == "undo":
        in_process("undo", "run")
    rewound.work("Go on.", workspace)
    assert ("touch good" in heard(model)) == ("ABANDONED" in heard(model)) == (then == "undo")
    assert "Go on." in heard(model) and names(workspace) == ["good"] * (then == "undo")


@only("anthropic")
@pytest.mark.parametrize("other_is_new", [False, True])
@pytest.mark.parametrize("is_visited", [False, True])
def test_what_an_interrupted_step_did_is_still_its_own_after_another_conversation(
    gateway, model, workspace, other_is_new, is_visited
):
    first, other = gateway.named(1), gateway.named(2)
    (workspace / "precious").touch()
    if not other_is_new:
        model.script = ["Hello."]
        other.work("Hello?", workspace)
    step = int(not other_is_new)
    model.script = [sh("rm precious"), sh("touch others"), "Done.", LIST, rewind(step), "Done."]
    first.say("Go.")
    first.run(first.ask(), workspace)
    other.work("A quick task.", workspace)
    if is_visited:
        wait_for(lambda: log()["state"] != "live")
        in_process("rewind", "run", step)
        in_process("undo", "run")
    first.work("That was wrong.", workspace)
    assert names(workspace) == ["others", "precious"]
    assert f"\n{step}: shell(rm precious)" in model.conversations[-2][-1].text
    assert "before another conversation" in in_process("log", "run")
