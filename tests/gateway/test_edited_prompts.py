"""The user goes back in the client, or types a prompt again."""

import pytest

from tests.command import in_process
from tests.gateway.support import for_good, heard, log, names, only, wrapped
from tests.script import meanwhile, rewind, sh

SUMMARY = "So far, the agent has made the file called good, and nothing else."


def compact(gateway, model, talker):
    model.script, asking = [SUMMARY], gateway.talker(history=talker.history)
    asking.tools = []
    asking.work("Sum it up.", ".")
    talker.history = [{"role": "user", "content": SUMMARY}]


def test_editing_an_earlier_message_moves_no_file_and_the_model_is_told(model, workspace, rewound):
    earlier, first = list(rewound.history), model.conversations[-1]
    model.script = [sh("touch later"), "Done."]
    rewound.work("WITHDRAWN", workspace)
    seen = []
    rewound.history, model.script = (
        earlier,
        [meanwhile(lambda: seen.extend(names(workspace)), rewind(5, "Back.")), "Done."],
    )
    rewound.work("EDITED", workspace)
    assert seen == ["good", "later"]
    assert model.conversations[-2][: len(first)] == first
    assert "Checkpoint 5 has the files that match" in model.conversations[-2][-1].text
    assert names(workspace) == ["good"]
    assert "EDITED" in heard(model) and "WITHDRAWN" not in heard(model) + heard(model, -2)


@pytest.mark.parametrize("by_model", [False, True])
def test_a_prompt_that_is_typed_again_does_not_undo_a_rewind(model, workspace, rewound, by_model):
    if not by_model:
        in_process("rewind", "run", 0)
    model.script = [*[rewind(0, "ANOTHER")] * by_model, for_good(503, "Busy."), "Done."]
    with pytest.raises(Exception, match="Busy"):
        rewound.work("Try agian.", workspace)
    rewound.history.pop()
    rewound.work("Try again.", workspace)
    assert "touch good" not in heard(model) and "is complete" in heard(model)
    assert model.conversations[-1][-1].text == "Try again."


@pytest.mark.parametrize("rewinds_first", [False, True])
def test_nor_does_the_first_one_after_a_compaction(gateway, model, workspace, rewound, rewinds_first):
    compact(gateway, model, rewound)
    busy, back = for_good(503, "Busy."), rewind(0, "ANOTHER")
    model.script = [back, busy, "Done."] if rewinds_first else [busy, back, "Done."]
    with pytest.raises(Exception, match="Busy"):
        rewound.work("Try agian.", workspace)
    rewound.history.pop()
    rewound.work("Try again.", workspace)
    assert all(each in heard(model) for each in ("LESSON", "ANOTHER", "Try again.")) and SUMMARY not in heard(model)
    assert names(workspace) == []


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("sends_result", [False, True])
def test_the_model_is_told_of_what_an_edited_prompt_did(gateway, model, workspace, rewound, is_compacted, sends_result):
    if is_compacted:
        compact(gateway, model, rewound)
    earlier, matching = list(rewound.history), len(log()["checkpoints"])
    model.script = [sh("rm good"), *["Done."] * sends_result, rewind(matching), "Done."]
    rewound.say("WITHDRAWN")
    rewound.run(rewound.ask(), workspace)
    if sends_result:
        rewound.ask()
    rewound.history = earlier
    rewound.work("EDITED", workspace)
    assert f"Checkpoint {matching} has the files that match" in model.conversations[-2][-1].text
    assert names(workspace) == ["good"] and "LESSON" in heard(model) and "WITHDRAWN" not in heard(model)


@only("anthropic")
@pytest.mark.parametrize("sends_result", [False, True])
def test_so_it_is_for_the_first_prompt_of_a_named_session(gateway, model, workspace, sends_result):
    talker = gateway.named(1)
    model.script = [sh("touch x"), *["Done."] * sends_result, rewind(0), "Done."]
    talker.say("WITHDRAWN")
    talker.run(talker.ask(), workspace)
    if sends_result:
        talker.ask()
    talker.history = []
    talker.work("EDITED", workspace)
    assert "Checkpoint 0 has the files that match" in model.conversations[-2][-1].text
    assert names(workspace) == [] and "EDITED" in heard(model) and "WITHDRAWN" not in heard(model)


@only("anthropic")
def test_and_for_one_that_followed_a_first_prompt_with_no_reply(gateway, model, workspace):
    model.script, talker = [for_good(503, "Busy."), sh("touch x"), "Done.", rewind(1), "Done."], gateway.named(1)
    with pytest.raises(Exception, match="Busy"):
        talker.work("Do the task.", workspace)
    earlier = list(talker.history)
    talker.work("WITHDRAWN", workspace)
    talker.history = earlier
    talker.work("EDITED", workspace)
    assert "has the files that match" in heard(model, -2)
    assert names(workspace) == [] and "EDITED" in heard(model) and "WITHDRAWN" not in heard(model)


@only("anthropic")
@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_persons_rewind_to_the_start_has_the_task_as_it_was_edited(gateway, model, workspace, is_interrupted):
    talker, other = gateway.named(1), gateway.named(2)
    model.script = [sh("ls"), "Done.", *["Hello."] * is_interrupted, sh("touch x"), "Done."]
    talker.work("WITHDRAWN", workspace)
    if is_interrupted:
        other.work("A quick question.", workspace)
    talker.history = []
    talker.say("EDITED")
    talker.run(talker.ask(), workspace)
    assert "Checkpoint 0 has the files that match" in heard(model)
    in_process("rewind", "run", 0)
    talker.ask()
    assert model.conversations[-1][1].text == "EDITED" and "WITHDRAWN" not in heard(model) and names(workspace) == []


@only("anthropic")
@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize("after_prompt", [[], [{"role": "system", "content": "# Environment"}]])
def test_the_first_prompt_is_heard_once_if_it_is_edited_after_a_rewind(gateway, model, workspace, target, after_prompt):
    model.script, talker = [sh("touch a"), sh("touch b"), "Done.", "Done."], gateway.named(1)
    talker.history = [{"role": "user", "content": "WITHDRAWN"}, *after_prompt]
    talker.work(None, workspace)
    in_process("rewind", "run", target)
    talker.history = [{"role": "user", "content": "EDITED"}, *after_prompt]
    talker.work(None, workspace)
    assert heard(model).count("EDITED") == 1 and names(workspace) == ["a"] * target


@only("anthropic")
@pytest.mark.parametrize("since", ["a compaction", "a restart", "a rewind", "another edit"])
def test_an_edited_task_keeps_its_last_wording(start, model, workspace, since):
    with wrapped("anthropic", model.url, workspace) as gateway:
        model.script, talker = [sh("touch a"), "Done."] * 3, gateway.named(1)
        for wording in ["WITHDRAWN", *["WITHDRAWN TOO"] * (since == "another edit"), "EDITED"]:
            talker.history = []
            talker.work(wording, workspace)
        if since == "a rewind":
            in_process("rewind", "run", 0)
        elif since != "another edit":
            model.script = [SUMMARY]
            gateway.named(1, "compaction", talker.history).work("Sum it up.", workspace)
            talker.history = [{"role": "user", "content": SUMMARY}]
        model.script = ["Done.", "Done."]
        talker.work("ABANDONED", workspace)
        in_process("rewind", "run", 0)
        if since != "a restart":
            talker.work("Go on.", workspace)
    if since == "a restart":
        start().named(1, history=talker.history).work("Go on.", workspace)
    assert [heard(model).count(each) for each in ("EDITED", "WITHDRAWN", "ABANDONED", "Go on.")] == [1, 0, 0, 1]


@only("chat", "responses")
@pytest.mark.parametrize("target", [0, 2])
def test_a_prompt_that_is_trimmed_away_was_not_withdrawn(gateway, model, workspace, target):
    model.script, talker = [sh("touch a"), "Done.", *[sh("ls")] * 3, rewind(target), "Done."], gateway.talker()
    talker.work("FIRST TASK", workspace)
    first_turn = len(talker.history)
    talker.say("SECOND TASK")
    for trimmed in (1, first_turn - 1, 1):
        talker.run(talker.ask(), workspace)
        del talker.history[:trimmed]
    talker.ask()
    prompts = [each.text for each in model.conversations[-1] if each.text.endswith(" TASK")]
    assert prompts == ["FIRST TASK", *["SECOND TASK"] * bool(target)] and "SECOND TASK" in heard(model)


@only("chat")
def test_a_task_that_the_client_has_trimmed_away_comes_back(gateway, model, workspace):
    model.script, talker = [sh("touch a"), sh("touch b"), rewind(0), "Done."], gateway.talker()
    talker.say("THE TASK")
    for _ in range(2):
        talker.run(talker.ask(), workspace)
    del talker.history[0]
    talker.ask()
    assert "THE TASK" in heard(model) and names(workspace) == []


@only("chat", "responses")
def test_an_edit_does_not_withdraw_what_was_said_before_a_summary(gateway, model, workspace):
    model.script, talker = [sh("touch a"), "Done.", sh("touch b"), "Noted."], gateway.talker()
    talker.work("Do the task.", workspace)
    talker.work("NEVER TOUCH PRODUCTION", workspace)
    compact(gateway, model, talker)
    model.script = [rewind(3), sh("touch c"), "Done.", sh("ls"), "Done.", rewind(1), "Done."]
    talker.work("Next.", workspace)
    earlier = list(talker.history)
    talker.work("WITHDRAWN", workspace)
    talker.history = earlier
    talker.work("EDITED", workspace)
    assert "NEVER TOUCH PRODUCTION" in heard(model) and "WITHDRAWN" not in heard(model)
