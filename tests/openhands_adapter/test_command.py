"""A person types `/rewind` into the conversation."""

import os

import pytest
from openhands.sdk.security.confirmation_policy import AlwaysConfirm

from tests.openhands_adapter.chat import hook
from tests.script import everything, last, meanwhile, sh


@pytest.fixture
def worked(start, mode):
    chat = start(mode=mode, agent={"config": {"max_rewinds": 0}})
    return chat, chat.play(sh("touch good"), sh("touch bad"), "Done.")


@pytest.mark.parametrize(
    ("mode", "text"),
    [("run", "/rewind 1 Not that.\nTry `$(this)`."), ("arun", " /agentrewind:Rewind #1:  Not that.\nTry `$(this)`.\n")],
)
def test_it_goes_back_and_the_agent_continues_with_the_lesson(worked, workspace, text):
    chat, first = worked
    (request,) = chat.play("Done.", say=text)
    assert os.listdir(workspace) == ["good"]
    assert request["messages"][:-1] == first[1]["messages"]
    assert "Not that.\nTry `$(this)`." in last(request)


def test_alone_it_lists_and_the_model_never_knows(worked):
    chat, first = worked
    assert chat.play(say="/rewind") == []
    assert "1: shell(touch bad)" in chat.reply
    assert chat.status == ("finished", "finished")
    (request,) = chat.play("Done.", say="Go on.")
    assert request["messages"][:-2] == first[2]["messages"]


@pytest.mark.parametrize("mode", ["run"])
def test_a_bad_command_changes_nothing_and_says_why(worked, workspace):
    chat, _ = worked
    bad = {
        "99 x": "no checkpoint 99",
        "the last one": "Send `/rewind N lesson`",
        "1.5": "Send",
        "1 " + "x" * 2_001: "2,000",
    }
    for arguments, reason in bad.items():
        assert chat.play(say=f"/rewind {arguments}") == []
        assert chat.reply.startswith("Nothing was rewound.")
        assert reason in chat.reply
    assert sorted(os.listdir(workspace)) == ["bad", "good"]


@pytest.mark.parametrize("mode", ["run"])
def test_text_that_only_mentions_it_is_a_message(worked):
    chat, _ = worked
    for text in ("What does /rewind 1 do?", "/rewinder 1", "/rewind/1.txt is missing"):
        assert last(chat.play("Done.", say=text)[0]) == text
    assert chat.log()["rewinds"] == []


def test_a_message_after_it_is_kept_and_an_undo_does_not_repeat_it(worked, workspace):
    chat, first = worked
    chat.conversation.send_message("/rewind 1")
    (request,) = chat.play("Done.", say="Use spaces.")
    assert request["messages"][:-2] == first[1]["messages"]
    assert last(request) == "Use spaces."
    chat.command("undo")
    chat.play("Done.", say="Go on.")
    assert sorted(os.listdir(workspace)) == ["bad", "good"]


@pytest.mark.parametrize("mode", ["run"])
def test_it_follows_a_rewind_from_the_command_line(worked, workspace):
    chat, first = worked
    chat.command("rewind", 0, "--lesson", "ALPHA")
    (request,) = chat.play("Done.", say="/rewind 1 BETA")
    assert request["messages"][:-1] == first[1]["messages"]
    assert "ALPHA" in last(request)
    assert os.listdir(workspace) == ["good"]


@pytest.mark.parametrize("reply", [sh("touch worse"), "Done."], ids=["working", "finishing"])
def test_typed_while_the_model_is_answering(start, workspace, reply):
    chat = start(mode="arun")
    interject = meanwhile(lambda: chat.conversation.send_message("/rewind 0 Stop that."), reply)
    requests = chat.play(sh("touch bad"), interject, "Done.")
    assert not os.listdir(workspace)
    assert requests[2]["messages"][:-1] == requests[0]["messages"]


def test_asking_for_the_list_confirms_nothing(start, workspace, mode):
    chat = start(mode=mode)
    chat.conversation.set_confirmation_policy(AlwaysConfirm())
    chat.play(sh("touch x"))
    for text in ("/rewind", "/rewind 7"):
        chat.play(say=text)
        assert chat.status[0] == "waiting_for_confirmation"
    assert not os.listdir(workspace)
    chat.play("Done.", say=None)
    assert os.listdir(workspace) == ["x"]


def test_a_hook_can_block_it(start, workspace):
    chat = start(hook_config=hook("UserPromptSubmit", "if grep -q '/rewind 0'; then exit 2; fi"))
    chat.play(sh("touch x"), "Done.")
    chat.play(say="/rewind 0")
    assert "blocked" in chat.reply
    assert "/rewind" not in everything(chat.play("Done.", say="Go on.")[0])
    assert os.listdir(workspace) == ["x"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_message_that_the_model_has_not_seen_comes_along(start, order):
    def interject():
        for text in ["/rewind 0", "Never use tabs."][::order]:
            chat.conversation.send_message(text)

    chat = start(mode="arun")
    requests = chat.play(sh("touch bad"), meanwhile(interject, sh("touch worse")), "Done.")
    assert requests[2]["messages"][:-2] == requests[0]["messages"]
    assert last(requests[2]) == "Never use tabs."


def test_an_interrupt_does_not_drop_it(start, workspace):
    chat = start(mode="arun")
    slow = meanwhile(lambda: chat.conversation.send_message("/rewind 0 Stop."), sh("touch started; sleep 0.3"))
    chat.interrupt_at(workspace / "started", slow)
    assert not os.listdir(workspace)
    assert "Stop." in last(chat.play("Done.", say=None)[0])


def test_the_list_leaves_a_paused_or_failed_run_as_it_was(start):
    chat = start(mode="arun", agent={"config": {"checks": ["false"]}}, stuck_detection=False)
    chat.play(meanwhile(chat.conversation.pause, sh("true")))
    chat.play(say="/rewind")
    assert chat.status == ("paused", None)
    chat.play(*["Done."] * 5, say=None)
    chat.play(say="/rewind")
    assert chat.status == ("stuck", "failed")


def test_a_refused_command_after_a_message_confirms_nothing(start, workspace):
    chat = start()
    chat.conversation.set_confirmation_policy(AlwaysConfirm())
    chat.play(sh("touch x"))
    chat.conversation.send_message("Wait.")
    chat.play(say="/rewind 99")
    assert not os.listdir(workspace)
