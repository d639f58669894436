"""Requests that do not simply add to the conversation, and clients that are out of the ordinary."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.command import in_process
from tests.gateway.support import heard, log, names, only, wait_for, wrapped
from tests.gateway.talkers import SHELL
from tests.gauge import Gauge
from tests.script import LIST, Call, give_up, meanwhile, rewind, sh

SUMMARY = "So far, the agent has made the file called good, and nothing else."


def steps():
    return [each["kind"] for each in log()["checkpoints"]].count("step")


def test_a_title_passes_as_it_came(gateway, model, rewound):
    before, title = steps(), gateway.talker()
    title.tools, title.system, model.script = [], "Name it.", ["A title"]
    title.work("Do the task.", ".")
    assert [each.text for each in model.conversations[-1]] == ["Name it.", "Do the task."]
    assert not model.requests[-1].get("tools") and steps() == before


def test_a_compaction_is_of_the_real_conversation_and_the_run_goes_on_from_it(gateway, model, workspace, rewound):
    before, asking = steps(), gateway.talker(history=rewound.history)
    asking.tools, model.script = [], [SUMMARY]
    asking.work("Sum it up.", ".")
    assert "LESSON" in heard(model) and "RUINED" not in heard(model) and steps() == before

    rewound.history[:], model.script = [], [sh("rm good"), rewind(1, "ANOTHER"), sh("ls"), "Done."]
    rewound.work(f"{SUMMARY} Go on.", workspace)
    assert heard(model, -4).count("LESSON") == 1 and "touch good" not in heard(model, -4)
    assert model.conversations[-2][:-1] == model.conversations[1]
    assert names(workspace) == ["good"]


def test_a_history_that_loses_its_middle_does_not_bring_abandoned_steps_back(model, workspace, rewound):
    start = next(index for index, each in enumerate(rewound.history) if "touch bad # RUINED" in str(each))
    start -= rewound.history[start - 1].get("type") == "reasoning"
    rewound.history[1:start], model.script = [], ["Done."]
    rewound.work("Go on.", workspace)
    assert "LESSON" in heard(model) and "RUINED" not in heard(model) and "touch good" not in heard(model)
    assert [each["parent"] for each in log()["checkpoints"]].count(None) == 1


@only("chat")
def test_an_old_result_that_the_client_clears_is_cleared(model, workspace, rewound):
    rewound.history[2]["content"], rewound.system, model.script = "[cleared]", "It is noon.", ["Done."]
    rewound.work("Go on.", workspace)
    assert all(each in heard(model) for each in ("[cleared]", "It is noon.", "LESSON")) and "RUINED" not in heard(model)


def test_an_abandoned_call_that_the_client_shortens_does_not_come_back_without_its_result(model, workspace, rewound):
    rewound.history, model.script = (
        json.loads(json.dumps(rewound.history).replace("touch bad # RUINED", "CUT")),
        ["Done."],
    )
    rewound.work("Go on.", workspace)
    assert "LESSON" in heard(model) and "CUT" not in heard(model)


@only("chat")
def test_two_tasks_that_begin_with_the_same_example_are_two_runs(model, workspace):
    example = [{"role": "user", "content": "An example?"}, {"role": "assistant", "content": SUMMARY}]
    model.script = [sh("touch monday"), "Done.", rewind(0), "Done."]
    for task in ("Monday's task.", "Tuesday's task."):
        with wrapped("chat", model.url, workspace, name=None) as gateway:
            gateway.talker(history=example).work(task, workspace)
    assert names(workspace) == ["monday"] and len(in_process("runs").splitlines()) == 3


@only("chat")
def test_a_prompt_that_was_sent_with_context_and_kept_without_is_still_carried(model, workspace, rewound):
    model.script = ["Noted.", rewind(0, "ANOTHER"), "Done."]
    rewound.work("NEVER TOUCH PRODUCTION <context>", workspace)
    rewound.history[-2]["content"] = "NEVER TOUCH PRODUCTION"
    rewound.work("Go on.", workspace)
    assert "NEVER TOUCH PRODUCTION" in heard(model)


@only("chat")
def test_a_forced_call_is_a_step_only_with_the_agents_own_tools(gateway, model, workspace, rewound):
    model.script, before = [Call("title", {}), sh("rm good")], steps()
    for name, added in [("title", 0), ("shell", 1)]:
        talker = gateway.talker()
        talker.tools, talker.options = (
            [SHELL | {"name": name}],
            {"tool_choice": {"type": "function", "function": {"name": name}}},
        )
        talker.say("Another task.")
        talker.ask()
        assert steps() == before + added


@only("chat", "responses")
def test_a_reminder_that_is_only_ever_at_the_end_changes_nothing(gateway, model, workspace):
    model.script, talker = (
        [sh("touch good"), sh("touch bad # RUINED"), rewind(1, "LESSON"), "Done.", "Ok."],
        gateway.talker(),
    )
    for text in ("Go.", None, None, "Go on."):
        talker.history += [{"role": "user", "content": each} for each in (text, "REMINDER") if each]
        at = len(talker.history) - 1
        calls = talker.ask()
        del talker.history[at]
        talker.run(calls, workspace)
    assert "LESSON" in heard(model) and "RUINED" not in heard(model)
    assert model.conversations[-1][-1].text == "REMINDER" and model.refusals == []


def test_a_call_of_ours_has_a_result_whatever_the_client_adds_after_it(gateway, model, workspace):
    model.script, talker = [[rewind(0), sh("touch x")], "Ok."], gateway.talker()
    talker.say("Go.")
    talker.run(talker.ask(), workspace)
    talker.history.append({"role": "assistant", "content": "No response requested."})
    talker.work("Hello?", workspace)
    assert "This was not run" in heard(model) and names(workspace) == ["x"]


@only("chat")
def test_a_summary_goes_with_the_steps_that_it_tells_of_but_a_turn_with_no_tools_is_none(model, workspace, rewound):
    model.script = [
        "I will keep that in mind from now on, and for ever.",
        "Noted.",
        SUMMARY,
        rewind(0, "ANOTHER"),
        "Done.",
    ]
    rewound.options = {"tool_choice": "none"}
    rewound.work("NEVER TOUCH PRODUCTION", workspace)
    rewound.options = {}
    rewound.work("Go on.", workspace)
    rewound.options = {"tool_choice": "none"}
    rewound.work("Sum it up.", workspace)
    rewound.options, rewound.history = {}, [{"role": "system", "content": SUMMARY}]
    rewound.work("Next.", workspace)
    assert "NEVER TOUCH PRODUCTION" in heard(model) and SUMMARY not in heard(model)


@only("chat")
def test_a_subagent_with_its_parents_task_cannot_rewind_its_parent(gateway, model, workspace):
    parent, child = gateway.talker(), gateway.talker()
    child.system, model.script = "You help.", [sh("touch parents"), Call("delegate", {}), rewind(0), "Child done."]
    parent.say("Go.")
    parent.run(parent.ask(), workspace)
    parent.ask()
    child.work("Go.", workspace)
    assert names(workspace) == ["parents"] and steps() == 2


@pytest.mark.parametrize("streams", [True, False])
def test_a_final_answer_that_fails_its_check_never_reaches_the_client(start, model, workspace, streams):
    talker, final = start(config={"checks": ["test -e fixed"]}).talker(streams), Call("final_answer", {"command": "42"})
    talker.tools, model.script = [SHELL, SHELL | {"name": "final_answer"}], [final, sh("touch fixed"), final, "Ok."]
    talker.say("Go.")
    calls = talker.ask()
    assert [each.tool for each in calls] == ["shell"]
    talker.run(calls, workspace)
    talker.answer([(each.id, "ITS OWN RESULT", False) for each in talker.ask()])
    assert log()["state"] == "passed"
    talker.work("Thanks.", workspace)
    assert "ITS OWN RESULT" in heard(model) and model.refusals == []


@only("chat")
def test_a_client_that_ends_with_a_call_of_its_own_kind_is_checked_as_it_exits(model, workspace):
    model.script = [Call("hand_in", {}), sh("touch x"), "Done."]
    with wrapped("chat", model.url, workspace, {"checks": ["test -e x"]}) as gateway:
        first = gateway.talker()
        first.say("One task.")
        first.ask()
        gateway.talker().work("Another task.", workspace)
    assert "Its checks passed. Its last 2 request(s) passed for a subagent's" in gateway.last_line


@only("chat")
def test_the_same_task_again_after_a_kill_moves_no_file(model, workspace):
    model.script = [sh("touch x"), "Done."]
    dying = f"""
import os
from tests.gateway.support import wrapped
with wrapped("chat", {model.url!r}, {str(workspace)!r}) as gateway:
    (talker := gateway.talker()).say("Go.")
    talker.ask()
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", dying], cwd=Path(__file__).parents[2], check=True)
    (workspace / "mine").touch()
    with wrapped("chat", model.url, workspace) as gateway:
        gateway.talker().work("Go.", workspace)
    assert names(workspace) == ["mine"]


def test_a_subagent_passes_through_and_its_work_is_its_parents_step(gateway, model, workspace):
    parent, child = gateway.talker(), gateway.talker()
    model.script = [Call("delegate", {}), sh("touch childs; git push"), "Child done.", LIST, rewind(0), "Done."]
    parent.say("Go.")
    (call,) = parent.ask()
    child.work("Help.", workspace)
    assert len(model.requests[-1]["tools"]) == 1 and steps() == 1
    parent.answer([(call.id, child.text, False)])
    parent.work(None, workspace)
    assert "changed: childs" in heard(model, -2) and "still stands: shell(touch childs; git push" in heard(model)
    assert names(workspace) == []


@only("anthropic")
def test_no_rewind_starts_while_a_subagent_is_at_work(gateway, model, workspace):
    parent, child = gateway.named(1), gateway.named(1)
    child.options["extra_headers"]["x-claude-code-agent-id"] = "2"
    model.script = [sh("touch x"), "Done.", sh("touch childs"), rewind(0), "I will wait.", "Child done."]
    parent.work("Go.", workspace)
    child.say("Help.")
    calls = child.ask()
    parent.work("Go back.", workspace)
    assert "A subagent is still at work" in heard(model)
    assert "at its next step" in in_process("rewind", "run", 0)
    child.run(calls, workspace)
    assert names(workspace) == ["childs", "x"]
    child.work(None, workspace)
    wait_for(lambda: log()["rewinds"])
    assert names(workspace) == []


def test_a_rewind_beside_a_call_yields_to_a_user_who_steps_in(gateway, model, workspace):
    model.script, talker = [sh("touch x"), [rewind(0), sh("touch y")], "Stopped."], gateway.talker()
    talker.say("Go.")
    for _ in range(2):
        talker.run(talker.ask(), workspace)
    talker.work("Stop!", workspace)
    assert names(workspace) == ["x", "y"] and "This was not run" in heard(model)


def test_a_clients_tool_keeps_its_name_and_ours_gets_another(gateway, model, workspace):
    talker = gateway.talker()
    talker.tools = [SHELL, SHELL | {"name": "rewind"}]
    model.script = [
        sh("touch x"),
        Call("rewind", {"command": "tape"}),
        Call("agentrewind_rewind", rewind(0).arguments),
        "Done.",
    ]
    talker.work("Go.", workspace)
    assert "There is no such tool." in heard(model, 2) and "notes call it `rewind`" in str(model.requests[0]["tools"])
    assert names(workspace) == []


def test_a_client_with_no_native_calls_gets_checkpoints_and_a_persons_rewinds(wire, model, workspace):
    with wrapped(wire, model.url, workspace) as gateway:
        talker = gateway.talker()
        talker.tools, model.script = [], ["touch good", "touch bad # RUINED", "ls", "Done."]
        talker.say("Go.")
        for step in range(3):
            talker.ask()
            (workspace / talker.text.split(" #")[0].split()[-1]).touch()
            talker.say("Observation: fine")
            if step == 1:
                in_process("rewind", "run", 1, "--lesson", "LESSON")
        talker.ask()
    assert not any(each.get("tools") for each in model.requests)
    assert model.conversations[2][:-1] == model.conversations[1] and "RUINED" not in heard(model)
    assert names(workspace) == ["good", "ls"] and log()["state"] == "finished"


@only("chat")
def test_the_commands_work_between_two_turns_of_a_live_client(model, workspace, rewound, tmp_path):
    model.script = [sh("rm good"), "Done.", "Done."]
    rewound.work("Break it.", workspace)
    assert "rm good" in in_process("log", "run")
    assert "rm good" in in_process("bisect", "run", "--good", 1, "--", "test", "-e", "good")
    in_process("view", "run", "--no-open", "--output", tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size
    in_process("rewind", "run", 1)
    assert names(workspace) == ["good"]
    in_process("undo", "run")
    assert names(workspace) == []
    rewound.work("Go on.", workspace)
    assert "rm good" in heard(model) and "RUINED" not in heard(model)


@pytest.mark.parametrize("streams", [True, False])
def test_the_user_reads_why_a_run_has_failed(start, model, workspace, streams):
    talker = start(config={"checks": ["false"], "tools": "all"}).talker(streams)
    model.script = [[give_up("No way."), sh("touch x")], *["MY WORDS"] * 5]
    talker.work("Go.", workspace)
    assert talker.text == "[AgentRewind] The run has failed, as the agent gave up: No way."
    talker.work("Try again.", workspace)
    assert "MY WORDS" in talker.text and "5 submissions in a row" in talker.text


@only("chat")
def test_an_unnamed_run_is_found_again_by_its_conversation(model, workspace):
    model.script, history = [sh("touch bad # RUINED"), rewind(0, "LESSON"), "Done.", "Done.", "Done."], []
    for text, resumes in [("Go.", False), ("Go.", False), ("Go on.", True)]:
        with wrapped("chat", model.url, workspace, name=None) as gateway:
            talker = gateway.talker(history=history * resumes)
            talker.work(text, workspace)
        history = history or talker.history
    assert "LESSON" not in heard(model, -2)
    assert "LESSON" in heard(model) and "RUINED" not in heard(model)
    assert len(in_process("runs").splitlines()) == 3


def test_a_step_that_the_client_forgot_keeps_its_files(wire, model, workspace):
    model.script = [sh("touch x"), "Done."]
    for _ in range(2):
        with wrapped(wire, model.url, workspace) as gateway:
            talker = gateway.talker()
            talker.say("Go.")
            talker.run(talker.ask(), workspace)
    assert names(workspace) == ["x"] and not log()["rewinds"]


@only("chat")
def test_a_checkpoint_that_fails_lets_the_request_through(gateway, model, workspace, caplog, plug_in):
    gauge = plug_in(Gauge())
    model.script = [meanwhile(lambda: gauge.turn(1, "capture"), sh("touch x")), "Done."]
    gateway.talker().work("Go.", workspace)
    assert "No checkpoint was saved for this step" in heard(model)
    assert "No checkpoint was saved for this step" in caplog.text
