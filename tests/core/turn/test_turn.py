"""The loop, driven call by call."""

import asyncio
import os
import threading

import pytest

from agentrewind import RewindError, Run
from agentrewind.adapter import FromStore, ToolCall, Turn, require_private_api, run_name
from tests.gauge import Gauge
from tests.minimal.harness import Minimal

PICTURE = {"type": "image", "base64": "AAAA"}


@pytest.fixture
def harness():
    harness = Minimal()
    harness.say("Do the task.")
    return harness


@pytest.fixture
def turn(harness, workspace):
    with harness.open("job", workspace) as turn:
        turn.before_model()
        yield turn


def go_back(turn, harness, checkpoint=0, lesson="Not that way."):
    """As the model. Gives the memory."""
    call = harness.call("rewind", checkpoint=checkpoint, lesson=lesson)
    answer = turn.answer(call)
    assert not answer.failed, answer.text
    harness.result(call, answer.text)
    assert turn.before_model() == "rewound"
    return harness.messages[-1]


def step(turn, harness, result="done"):
    harness.result(call := harness.call("ask", question="May I?"), result)
    return call


def summarize(harness):
    harness.messages[1:] = []
    harness.say("A summary.", "note")


def next_turn(turn, harness, workspace):
    harness.token = turn.token
    turn.close()
    return harness.open("job", workspace)


def head(turn):
    return int(turn.token.partition(":")[2])


def test_what_an_undeclared_tool_changes_goes_back(turn, harness, workspace):
    (workspace / "before").touch()
    with turn.waiting():
        (workspace / "theirs").touch()
    (workspace / "after").touch()
    assert "kept: theirs" in go_back(turn, harness).text
    assert os.listdir(workspace) == ["theirs"]


def test_a_tool_ends_a_wait_and_nobody_waits_while_one_runs(turn, harness, workspace):
    with turn.waiting():
        (workspace / "theirs").touch()
        with turn.tool(step(turn, harness)), turn.waiting():
            (workspace / "during").touch()
        (workspace / "after").touch()
    go_back(turn, harness)
    assert os.listdir(workspace) == ["theirs"]


def test_a_wait_inside_another_ends_with_that_one(turn, harness, workspace):
    with turn.waiting(just_saved=True):
        with turn.waiting():
            pass
        (workspace / "theirs").touch()
    go_back(turn, harness)
    assert os.listdir(workspace) == ["theirs"]


def test_a_tool_since_the_checkpoint_overrules_just_saved(turn, harness, workspace):
    with turn.tool(step(turn, harness)):
        (workspace / "ours").touch()
    with turn.waiting(just_saved=True):
        pass
    go_back(turn, harness)
    assert os.listdir(workspace) == []


def test_the_scopes_work_in_async_code_and_a_cancelled_wait_is_over(turn, harness, workspace):
    async def work():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout, turn.waiting():
                (workspace / "theirs").touch()
                timeout.reschedule(0)
                await asyncio.Event().wait()
        (workspace / "ours").touch()
        async with turn.tool(step(turn, harness)) as is_wanted:
            assert is_wanted and Minimal().open("inner", workspace).is_subagent

    asyncio.run(work())
    go_back(turn, harness)
    assert os.listdir(workspace) == ["theirs"]


@pytest.mark.parametrize("changes", [0, 1])
def test_the_end_gets_a_checkpoint_only_if_something_has_changed(turn, harness, workspace, changes):
    harness.say("Done.", "assistant")
    if changes:
        (workspace / "undeclared").touch()
    turn.finish()
    assert head(turn) == changes


@pytest.mark.parametrize("boundary", [Turn.before_model, Turn.finish, Turn.close])
def test_a_boundary_waits_for_a_tool_in_another_thread(turn, harness, workspace, boundary):
    started, closing = threading.Event(), threading.Event()

    def work():
        with turn.tool(step(turn, harness)):
            started.set()
            closing.wait(0.2)
            (workspace / "late").touch()

    threading.Thread(target=work).start()
    started.wait()
    boundary(turn)
    assert (workspace / "late").exists()
    closing.set()


@pytest.mark.parametrize(("pauses", "left"), [((), []), (KeyError, ["half"])])
def test_a_tool_that_raised_is_taken_back_unless_it_only_paused(turn, harness, workspace, pauses, left):
    with pytest.raises(KeyError), turn.tool(harness.call("shell"), pauses=pauses):
        (workspace / "half").touch()
        raise KeyError
    harness.token = turn.token
    turn.close()
    harness.open("job", workspace).close()
    assert os.listdir(workspace) == left


def test_a_boundary_with_only_new_notes_amends_its_checkpoint(turn, harness, workspace):
    harness.say("A nudge.", "note")
    turn.before_model()
    assert head(turn) == 0
    (workspace / "undeclared").touch()
    turn.before_model()
    assert head(turn) == 1
    go_back(turn, harness)
    assert [message.text for message in harness.messages[:-1]] == ["Do the task.", "A nudge."]


def test_a_persons_answer_is_carried_and_no_other_result(turn, harness):
    turn.person_answered(step(turn, harness, "Only on staging.").id)
    step(turn, harness, "A web page.")
    turn.before_model()
    for lesson in "AB":
        memory = go_back(turn, harness, lesson=lesson).text
        assert "the call ask(May I?). Its result was:\n<result>\nOnly on staging.\n</result>" in memory
        assert "A web page." not in memory


def test_an_answer_is_remembered_when_its_call_has_to_run_again(turn, harness, workspace):
    with pytest.raises(KeyError), turn, turn.tool(call := harness.call("ask")):
        turn.person_answered(call.id)
        harness.token = turn.token
        raise KeyError
    with harness.open("job", workspace) as later:
        harness.result(call, "No.")
        later.before_model()
        assert "<result>\nNo.\n" in go_back(later, harness).text


def test_a_picture_is_carried_once_through_rewinds_and_a_summary(turn, harness):
    def pictures():
        return [each for message in harness.messages for each in message.attachments]

    harness.say("Match this.", attachments=[PICTURE])
    turn.before_model()
    for lesson in "AB":
        assert "Match this." in go_back(turn, harness, lesson=lesson).text
        assert pictures() == [PICTURE]
    summarize(harness)
    turn.before_model()
    assert pictures() == [PICTURE]


@pytest.mark.parametrize("meanwhile", ["nothing", "a hook writes", "a pause"])
def test_what_a_guard_took_out_of_a_message_is_not_carried(turn, harness, workspace, meanwhile, request):
    message = harness.say("Mail bob@example.com", attachments=[PICTURE])
    turn.before_model()
    if meanwhile == "a hook writes":
        (workspace / "log").touch()
        with turn.waiting():
            pass
    elif meanwhile == "a pause":
        turn = next_turn(turn, harness, workspace)
        request.addfinalizer(turn.close)
    harness.messages[-1] = message._replace(text="Mail [redacted]", attachments=())
    turn.amend()
    memory = go_back(turn, harness)
    assert "Mail [redacted]" in memory.text
    assert "bob@" not in memory.text and not memory.attachments


def test_a_lesson_that_was_summarized_away_comes_back_once_and_is_in_the_checkpoint(turn, harness):
    go_back(turn, harness, lesson="ALPHA")
    step(turn, harness)
    turn.before_model()
    summarize(harness)
    turn.amend()
    reminded, number = list(harness.messages), head(turn)
    assert "ALPHA" in reminded[-1].text
    step(turn, harness)
    turn.before_model()
    go_back(turn, harness, number, "BETA")
    assert harness.messages[:-1] == reminded
    assert sum(message.text.count("ALPHA") for message in harness.messages) == 1


def test_a_request_that_holds_less_than_the_context_gets_the_reminder(turn, harness):
    go_back(turn, harness, lesson="ALPHA")
    assert not turn.remind(harness.messages)
    assert turn.remind(harness.messages[:1])
    assert "ALPHA" in harness.messages[-1].text and "still apply" in harness.messages[-1].text


def test_a_harness_that_drops_every_reminder_still_gets_to_its_model(turn, harness):
    go_back(turn, harness)
    summarize(harness)
    dropped = []
    harness.append = dropped.append
    assert turn.before_model() == "ready"
    assert len(dropped) == 1


def test_another_runs_lesson_in_the_conversation_is_not_taken_for_this_ones(turn, harness, workspace):
    go_back(turn, harness, lesson="ALPHA")
    turn.close()
    with harness.open("fork", workspace) as fork:
        fork.before_model()
        assert "BETA" in go_back(fork, harness, lesson="BETA").text


def test_a_harness_that_cannot_change_in_place_enters_again(turn, harness, workspace):
    save, restore = harness.save, harness.restore

    def restore_later(context):
        restore(context)
        harness.save = lambda: None

    harness.restore = restore_later
    turn.answer(harness.call("rewind", checkpoint=0, lesson="No."))
    assert turn.before_model() == "enter again"
    harness.save = save
    assert turn.before_model() == "ready"
    assert (head(turn), len(harness.messages)) == (2, 2)


def test_no_file_moves_if_the_harness_could_not_follow(turn, harness, workspace):
    def refuse(context):
        raise RewindError("It has lost that conversation.")

    harness.check = refuse
    (workspace / "x").touch()
    harness.result(call := harness.call("rewind", checkpoint=0, lesson="No."), turn.answer(call).text)
    assert turn.before_model() == "ready"
    assert "It has lost that conversation." in harness.messages[-1].text
    assert (workspace / "x").exists() and not turn.rewind_asked


def test_a_message_that_no_model_has_seen_is_handed_back_after_a_persons_rewind(turn, harness):
    step(turn, harness)
    turn.before_model()
    typed = harness.say("Wait.", original=object())
    assert turn.rewind(7) == "This conversation has no checkpoint 7."
    assert turn.rewind(0, "Start over.") is None
    with turn.tool(harness.call("shell")) as is_wanted:
        assert not is_wanted
    assert turn.before_model() == "rewound"
    assert [message.role for message in harness.messages] == ["user", "note", "user"]
    assert harness.messages[-1] is typed


def test_a_persons_rewind_supersedes_the_models_request(turn, harness, workspace):
    (workspace / "x").touch()
    step(turn, harness)
    turn.before_model()
    turn.answer(harness.call("rewind", checkpoint=0, lesson="The model's."))
    harness.token = turn.token
    turn.close()
    with Run.open("job", workspace) as run:
        run.rewind(1, "The person's.")
    with harness.open("job", workspace) as later:
        later.before_model()
    assert [event["lesson"] for event in harness.events] == ["The person's."]
    assert (workspace / "x").exists()


def test_an_agent_inside_a_tool_is_one_step_of_its_parent(turn, harness, workspace):
    (workspace / "part").mkdir()
    inner = Minimal()
    with turn.tool(step(turn, harness)), inner.open("inner", workspace / "part") as subagent:
        assert subagent.is_subagent and subagent.before_model() == "ready"
        with subagent.waiting():
            (workspace / "part/x").touch()
        with subagent.tool(inner.call("shell", command="git push")):
            assert "Only the main agent" in subagent.answer(inner.call("rewind", checkpoint=0, lesson="No.")).text
        assert subagent.finish().over
    assert "still stands: shell(git push)" in go_back(turn, harness).text
    assert os.listdir(workspace) == []


def test_an_agent_in_another_workspace_has_its_own_run(turn, harness, workspace, tmp_path):
    (tmp_path / "workspace-2").mkdir()
    with turn.tool(step(turn, harness)), Minimal().open("other", tmp_path / "workspace-2") as other:
        assert not other.is_subagent
        assert other.for_subagent(workspace).name == "job"


def test_resuming_an_unknown_run_makes_none(workspace, store):
    harness = Minimal()
    harness.position = FromStore
    with pytest.raises(RewindError, match="no run called lost"):
        harness.open("lost", workspace)
    assert not store.exists()


def test_a_name_is_the_same_for_the_same_identity_only():
    assert run_name("a b/c", "/repo", "1") == run_name("a b/c", "/repo", "1") != run_name("a b/c", "/other", "1")
    assert run_name("a b/c", "/repo", "1").startswith("a-b-c-")
    assert run_name("job") != run_name("job")


def test_a_missing_private_name_is_refused_with_the_tested_versions():
    require_private_api({"pytest": "1.0"}, "os:path.join")
    with pytest.raises(RewindError, match=rf"needs os:path._gone.*pytest 1.0 \(you have {pytest.__version__}\)"):
        require_private_api({"pytest": "1.0"}, "os:path._gone")
    with pytest.raises(RewindError, match=r"needs real._gone"):
        require_private_api({}, "imag", "real._gone", of=0)


def test_what_the_harness_could_not_put_back_is_told_once(turn, harness, workspace):
    restore = harness.restore
    harness.restore = lambda context: restore(context) or "The browser stays."
    harness.realigned = lambda context: "The tabs stay."
    assert go_back(turn, harness).text.endswith("\n\nThe browser stays.")
    with pytest.raises(KeyError), turn, turn.tool(call := harness.call("shell")):
        harness.token = turn.token
        raise KeyError
    with harness.open("job", workspace) as later:
        harness.result(call)
        later.before_model()
    assert [message.text for message in harness.messages[-2:]] == ["", "[AgentRewind] The tabs stay."]


def test_an_effect_may_have_arguments_that_are_not_json(turn, harness, workspace):
    with turn.tool(ToolCall("1", "shell", {"command": "git push", "cwd": workspace})):
        pass
    assert "still stands: shell(command=git push" in go_back(turn, harness).text


def test_nothing_runs_without_a_first_checkpoint(harness, workspace, plug_in):
    plug_in(Gauge()).turn(0, "capture")
    with harness.open("job", workspace) as turn, pytest.raises(RewindError, match="the gauge is stuck"):
        turn.before_model()


def test_a_rewind_is_not_followed_again_because_its_checkpoint_failed(harness, workspace, plug_in):
    gauge, restore = plug_in(Gauge()), harness.restore
    harness.restore = lambda context: restore(context) or gauge.turn(0, "capture")
    turn = harness.open("job", workspace)
    turn.before_model()
    go_back(turn, harness)
    with turn.tool(step(turn, harness, "Wrote it.")):
        (workspace / "later").touch()
    gauge.turn(0)
    with next_turn(turn, harness, workspace) as later:
        assert later.before_model() == "ready"
    assert harness.messages[-1].text == "Wrote it." and (workspace / "later").exists()


def interrupt_after_following(turn, harness):
    """The harness has followed a rewind and keeps that context, but no checkpoint has it."""

    def interrupt(event):
        raise KeyboardInterrupt

    harness.announce = interrupt
    with pytest.raises(KeyboardInterrupt), turn:
        harness.token = turn.token
        turn.before_model()
    del harness.announce


def test_undo_brings_back_a_context_that_had_begun_to_follow(turn, harness, workspace):
    (workspace / "bad").touch()
    harness.result(call := harness.call("rewind", checkpoint=0, lesson="No."), turn.answer(call).text)
    before = list(harness.messages)
    interrupt_after_following(turn, harness)
    with Run.open("job", workspace) as run:
        run.undo()
    with harness.open("job", workspace) as later:
        later.before_model()
    assert [each.id for each in harness.messages[:-1]] == [each.id for each in before]
    assert (workspace / "bad").exists()


def test_following_twice_doubles_no_message(turn, harness, workspace):
    harness.say("SECOND")
    turn.before_model()
    assert turn.rewind(0) is None
    turn.before_model()
    assert turn.rewind(1) is None
    interrupt_after_following(turn, harness)
    with harness.open("job", workspace) as later:
        later.before_model()
    assert [each.text for each in harness.messages if each.role == "user"] == ["Do the task.", "SECOND"]


def test_what_is_written_after_the_end_does_not_cost_the_last_reply(turn, harness, workspace):
    harness.say("Done.", "assistant")
    turn.finish()
    (workspace / "report").touch()
    turn.close()
    resumed = Minimal()
    resumed.position = FromStore
    with resumed.open("job", workspace) as later:
        later.before_model()
    assert resumed.messages[-1].text == "Done." and (workspace / "report").exists()


def test_an_agent_that_goes_on_after_its_end_is_watched_again(turn, harness, workspace):
    turn.finish()
    harness.say("More.")
    turn.before_model()
    (workspace / "undeclared").touch()
    turn.finish()
    assert head(turn) == 2


def test_an_answer_is_carried_though_a_checkpoint_lies_between_it_and_its_call(turn, harness):
    call = harness.call("ask")
    turn.before_model()
    turn.person_answered(call.id)
    harness.result(call, "Never.")
    assert "<result>\nNever.\n" in go_back(turn, harness).text


def test_a_wait_that_is_cancelled_as_it_begins_is_over(turn, harness, workspace):
    async def wait():
        async with turn.waiting():
            raise AssertionError

    async def cancel():
        task = asyncio.create_task(wait())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    (workspace / "undeclared").touch()
    go_back(turn, harness)
    assert os.listdir(workspace) == []


def test_a_subagent_cannot_withhold_what_its_parent_does_not(turn, harness, workspace):
    with turn.tool(step(turn, harness)), pytest.raises(RewindError, match="which has KEY"):
        Minimal().open("inner", workspace, withheld=["KEY"])


def test_of_two_rewinds_that_were_not_known_as_siblings_the_first_stands(turn, harness):
    turn.answer(harness.call("rewind", checkpoint=0, lesson="A"))
    assert "The first, to checkpoint 0, stands" in turn.answer(harness.call("rewind", checkpoint=0, lesson="B")).text
    turn.before_model()
    assert [event["lesson"] for event in harness.events] == ["A"]


def test_a_step_with_no_checkpoint_does_not_amend_an_earlier_one(harness, workspace, plug_in):
    gauge = plug_in(Gauge())
    with harness.open("job", workspace) as turn:
        turn.before_model()
        harness.say("More.")
        gauge.turn(0, "capture")
        turn.before_model()
        turn.amend()
        gauge.turn(0)
        go_back(turn, harness)
    assert [message.role for message in harness.messages] == ["user", "note"]
