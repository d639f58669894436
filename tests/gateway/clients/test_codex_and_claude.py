"""The real Codex CLI and the real Claude Code, unmodified."""

import json
import re
import time

import pytest

from tests.command import in_process
from tests.gateway.clients.makers import Claude, Codex, CodexWithFunctions
from tests.gateway.clients.scene import KEY, Model, Scene, text_of
from tests.gateway.support import stored
from tests.script import LIST, Call, Dropped, meanwhile, rewind

pytestmark = pytest.mark.clients

RUIN = "rm -r data; echo RUINED"
only_claude = pytest.mark.parametrize("client", [Claude], indirect=True)
only_codex = pytest.mark.parametrize("client", [Codex], indirect=True)
one_of_each = pytest.mark.parametrize("client", [Claude, Codex], indirect=True)


@pytest.fixture(params=[Claude, Codex, CodexWithFunctions])
def client(request):
    return request.param()


@pytest.fixture
def scene(client, tmp_path):
    with Model(client.wire) as model:
        yield Scene(model, tmp_path, dict(client.variables))


def test_it_destroys_an_ignored_file_rewinds_twice_and_finishes(client, scene):
    gone = []
    requests = scene.play(
        client.start("Do the task."),
        client.sh("echo v2 > app.py"),
        client.sh(RUIN),
        meanwhile(lambda: gone.append(not scene.data.exists()), LIST),
        rewind(1, "FIRST LESSON"),
        client.sh("cat data/rows.txt"),
        client.sh("echo JUNK > data/rows.txt"),
        rewind(6, "SECOND LESSON"),
        client.sh("touch finished"),
        "All done.",
    )
    assert gone == [True]
    assert (scene.data.read_text(), (scene.workspace / "app.py").read_text()) == ("precious\n", "v2\n")
    assert (scene.workspace / "finished").exists()
    assert [each for each in requests[4] if "FIRST LESSON" not in each.text] == requests[1]
    assert not re.search("RUINED|JUNK", text_of(requests[-1]))
    assert [text_of(requests[-1]).count(each) for each in ("precious", "FIRST LESSON", "SECOND LESSON")] == [1, 1, 1]
    assert scene.model.spent[4].cached >= 0.9 * scene.model.spent[1].input
    assert scene.model.refusals == []
    assert scene.done.stdout.strip().endswith("All done.")
    assert "the run run, with 2 rewind(s)" in scene.done.stderr.splitlines()[-1]


@pytest.mark.parametrize("options", [["--name", "run"], []], ids=["named", "unnamed"])
def test_a_resumed_conversation_keeps_its_rewinds(client, scene, options):
    scene.options = options
    first = scene.play(client.start("Do the task."), client.sh(RUIN), rewind(0, "LESSON"), client.sh("ls"), "Done.")
    requests = scene.play(client.resume("Go on."), client.sh("rm app.py"), rewind(4, "ANOTHER"), "Done.")
    assert requests[0][: len(first[-1])] == first[-1]
    assert not re.search("RUINED|rm app", text_of(requests[-1]))
    assert "Go on." in text_of(requests[-1])
    assert (scene.workspace / "app.py").exists()
    assert len(in_process("runs").splitlines()) == 2
    assert scene.model.refusals == []


def test_a_compaction_sums_up_the_real_conversation_and_can_be_rewound_across(client, scene):
    def filling(request):
        scene.model.usage = {"input_tokens": 990_000, "output_tokens": 1, "total_tokens": 990_001}
        return client.sh("echo BEFORE")

    def summary(request, text=scene.model.summary):
        scene.model.usage = None
        return text

    scene.model.summary = summary
    requests = scene.play(
        client.compacting(scene, "Do the task."),
        client.sh(RUIN),
        rewind(0, "LESSON"),
        client.sh("echo KEPT"),
        filling,
        client.sh("rm app.py"),
        rewind(4, "ANOTHER"),
        client.sh("ls"),
        "Done.",
    )
    asked = text_of(scene.model.said(scene.model.others["compaction"][0]))
    assert "LESSON" in asked and "KEPT" in asked and "RUINED" not in asked
    assert "THE SUMMARY" in text_of(requests[4]) and "LESSON" in text_of(requests[4])
    assert "THE SUMMARY" not in text_of(requests[-1]) and "KEPT" in text_of(requests[-1])
    assert "RUINED" not in text_of(requests[4]) + text_of(requests[-1])
    assert (scene.workspace / "app.py").exists()


def test_a_subagents_work_is_one_step_of_its_parent(client, scene):
    gone = []
    scene.model.subagent = [client.sh(RUIN), "It is gone."]
    asking = meanwhile(lambda: gone.append(not scene.data.exists()), rewind(0))
    requests = scene.play(client.start("Do the task."), *client.delegate("Tidy up."), asking, "Done.")
    assert gone == [True] and scene.data.exists()
    assert "It is gone" not in text_of(requests[-1])
    assert [each["kind"] for each in scene.log()["checkpoints"]].count("step") == len(requests)
    assert scene.model.refusals == []


@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_dropped_stream_is_retried_and_nothing_happens_twice(client, scene, share):
    once, before = client.sh("echo once >> count"), []
    ruin = meanwhile(lambda: before.append(scene.log()["head"]), client.sh(RUIN))
    back = [Dropped(rewind(0), share), lambda _: rewind(before[0]), Dropped("Lost.", share)]
    requests = scene.play(client.start("Do the task."), Dropped(once, share), once, ruin, *back, "Done.")
    assert (scene.workspace / "count").read_text() == "once\n"
    assert scene.data.exists() and "RUINED" not in text_of(requests[-1])
    assert len(scene.log()["rewinds"]) == 1
    assert scene.model.refusals == []


def test_a_mixed_reply_runs_the_clients_call_and_then_rewinds(client, scene):
    requests = scene.play(
        client.start("Do the task."), [LIST, client.sh(RUIN)], [rewind(0), client.sh("rm app.py")], "Done."
    )
    assert "RUINED" in text_of(requests[1]) and "no earlier checkpoints" in text_of(requests[1])
    assert scene.data.exists() and (scene.workspace / "app.py").exists()
    assert scene.model.refusals == []


def test_in_a_read_only_or_planning_mode_its_model_cannot_rewind(client, scene):
    scene.play(client.start("Do the task."), client.sh(RUIN), "Done.")
    scene.options += ["--check", "touch checked"]
    requests = scene.play(client.read_only("Make a plan."), rewind(0), "A plan.")
    assert "read-only or planning mode" in requests[-1][-1].text
    assert not scene.data.exists() and not (scene.workspace / "checked").exists()
    scene.play(client.resume("Go ahead."), rewind(0), "Done.")
    assert scene.data.exists()


def test_a_failed_check_goes_back_to_the_model_and_gets_no_key(client, scene, store):
    scene.options += ["--check", "env; test -e made"]
    requests = scene.play(client.start("Do the task."), "Too early.", client.sh("env; touch made"), "Done.")
    feedback = next(each.text for each in requests[1] if "The task is not finished" in each.text)
    assert "HOME=" in feedback and KEY not in feedback
    assert KEY.encode() not in stored(store)
    assert "Its checks passed." in scene.done.stderr


@only_codex
def test_checks_and_services_run_in_codexs_sandbox(client, scene, tmp_path):
    trespass = "touch {0}-inside; touch ~/{0}-outside"
    config = f"checks: ['{trespass.format('check')}; true']\nservices: ['{trespass.format('service')}; exec sleep 99']"
    (tmp_path / "config.yaml").write_text(config)
    scene.options += ["--config", tmp_path / "config.yaml"]
    scene.play(client.start("Do the task."), client.sh("ls"), "Done.")
    assert sorted(each.name for each in scene.workspace.glob("*-inside")) == ["check-inside", "service-inside"]
    assert not list(scene.home.glob("*-outside"))


@only_codex
def test_a_rewind_leaves_the_mount_points_of_codexs_sandbox(client, scene):
    trying = "until [ -e ../go ]; do sleep 0.1; done; mkdir -p .codex; touch .codex/hook; touch ../tried"
    wait = client.sh("touch ../go; until [ -e ../tried ]; do sleep 0.1; done")
    command = client.start("Do the task.", "--add-dir", scene.workspace.parent)
    scene.play(command, client.sh(trying, yield_time_ms=500), rewind(0), wait, "Done.")
    assert not (scene.workspace / ".codex/hook").exists()
    assert ".codex" not in in_process("log", "run").replace("-p .codex", "").replace(".codex/hook", "")


@only_codex
def test_a_patch_goes_back_though_its_script_then_fails_or_goes_on_later(client, scene):
    def patch(name):
        return rf'await tools.apply_patch("*** Begin Patch\n*** Add File: {name}\n+x\n*** End Patch");'

    pause = "await new Promise(done => setTimeout(done, 700));"
    failing = Call("exec", f"{patch('one')} {pause} text(await tools.exec_command({{cmd: 'exit 1'}}))")
    yielding = Call("exec", f"yield_control(); {pause} {patch('two')} {pause}")
    asking = meanwhile(lambda: (scene.wait((scene.workspace / "two").exists), time.sleep(1)), rewind(0))
    requests = scene.play(
        client.start("Do the task.", sandbox="danger-full-access"), failing, yielding, asking, "Done."
    )
    assert "Files removed: one, two" in requests[-1][-1].text


@only_codex
def test_a_loop_is_noticed_though_each_result_has_its_own_time(client, scene):
    requests = scene.play(client.start("Do the task."), *[client.sh("cat missing")] * 3, "Done.")
    assert "exec(cat missing) has given the same result three times" in requests[-1][-1].text


@one_of_each
def test_a_subagent_that_was_stopped_is_not_at_work(client, scene):
    def stop(request):
        if client.wire == "responses":
            return Call("collaboration.interrupt_agent", {"target": "helper"})
        return Call("TaskStop", {"task_id": re.search(r"agentId: (\w+)", json.dumps(request["messages"]))[1]})

    start = client.delegate("Tidy up.")[0]
    start = start._replace(arguments=start.arguments | {"run_in_background": True}) if start.tool == "Agent" else start
    scene.model.subagent, scene.model.spare = [client.sh("touch started; sleep 9")], ["I know that it has stopped."]
    started = client.sh("until [ -e started ]; do sleep 0.1; done")
    requests = scene.play(client.start("Do the task."), start, started, rewind(0), stop, rewind(0), "Done.")
    assert "A subagent is still at work" in text_of(requests[3])
    assert "The rewind is complete" in text_of(requests[5])


@only_claude
def test_what_a_hook_makes_of_the_agents_work_goes_back_with_it(client, scene):
    hook = {"type": "command", "command": "sleep 0.3; sed -i 's/=/ = /' app.py; touch ../formatted"}
    (scene.home / ".claude").mkdir()
    (scene.home / ".claude/settings.json").write_text(json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}}))
    scene.play(client.start("Do the task."), client.sh("echo BROKEN=1 > app.py"), "Done.")
    assert (scene.workspace / "app.py").read_text() == "BROKEN = 1\n"
    scene.play(client.resume("Go back."), rewind(0), "Done.")
    assert (scene.workspace / "app.py").read_text() == "v1\n"


@only_claude
def test_a_rule_that_it_sends_once_outlives_a_rewind(client, scene):
    (scene.workspace / "data/CLAUDE.md").write_text("THE NESTED RULE")
    requests = scene.play(
        client.start("Do the task."), Call("Read", {"file_path": str(scene.data)}), rewind(0), "Done."
    )
    assert [text_of(each).count("THE NESTED RULE") for each in requests] == [0, 1, 1]
    assert "precious" not in text_of(requests[-1]) and scene.model.refusals == []


@only_codex
def test_a_push_from_javascript_is_an_effect(client, scene):
    requests = scene.play(client.start("Do the task."), client.sh("git push nowhere"), rewind(0), "Done.")
    assert re.search("still stands: exec.*git push nowhere", text_of(requests[-1]))


@only_claude
def test_a_background_writer_stands_in_the_way_and_another_command_is_named(client, scene):
    writer = client.sh("echo $$ > ../pid; exec sleep 98 >> app.py", run_in_background=True)
    other = client.sh("echo $$ > ../other; exec sleep 20", run_in_background=True)
    others = [other, client.sh("until [ -s ../pid -a -s ../other ]; do sleep 0.05; done; ls")]
    stop = client.sh("kill $(cat ../pid); sleep 0.3")
    last = [client.sh("kill $(cat ../other); sleep 0.3"), "Done."]
    requests = scene.play(client.start("Do the task."), writer, *others, rewind(0), stop, rewind(0), *last)
    assert re.search(r"`sleep 98` \(process \d+\) has app.py open for writing", text_of(requests[4]))
    assert "still running: `sleep 20`" in text_of(requests[6])


@one_of_each
def test_an_edit_while_it_waits_for_approval_survives_and_a_person_can_rewind(client, scene):
    script = [client.needing_approval(RUIN), rewind(0), "FIRST-END"]
    with scene.in_terminal(client.interactive(scene), *script):
        scene.see(client.ready)
        scene.type("Do the task.")
        scene.see(client.question)
        time.sleep(1.5)
        (scene.workspace / "app.py").write_text("by hand\n")
        time.sleep(1.5)
        scene.press("Enter")
        scene.see("FIRST-END")
        assert "RUINED" in text_of(scene.model.conversations[1])
        assert (scene.data.read_text(), (scene.workspace / "app.py").read_text()) == ("precious\n", "by hand\n")
        assert "Changed by someone else since that checkpoint, and kept: app.py" in text_of(
            scene.model.conversations[2]
        )

        scene.wait(lambda: scene.log()["state"] != "live")
        in_process("rewind", "run", 1, "--lesson", "MY LESSON")
        assert not scene.data.exists()
        scene.model.script.append("SECOND-END")
        scene.type("Look again.")
        scene.see("SECOND-END")
    assert all(each in text_of(scene.model.conversations[-1]) for each in ("RUINED", "MY LESSON", "Look again."))
    assert scene.model.refusals == []


@only_claude
def test_an_edit_by_hand_in_place_of_a_rejected_one_survives(client, scene):
    path = scene.workspace / "new.py"
    script = [Call("Write", {"file_path": str(path), "content": "the model's"}), rewind(0), "THE-END"]
    with scene.in_terminal(client.interactive(scene), *script):
        scene.see(client.ready)
        scene.type("Do the task.")
        scene.see(client.question)
        scene.press("Escape")
        time.sleep(1.5)
        path.write_text("by hand")
        time.sleep(1.5)
        scene.type("I wrote it myself.")
        scene.see("THE-END")
    assert path.read_text() == "by hand"
    memory = text_of(scene.model.conversations[-1])
    assert "They answered or rejected the call Write" in memory and "I wrote it myself." in memory


@only_claude
def test_a_first_prompt_that_is_edited_after_a_rewind_is_heard(client, scene):
    with scene.in_terminal(client.interactive(scene), client.sh("ls"), "FIRST-END", "SECOND-END"):
        scene.see(client.ready)
        scene.type("WITHDRAWN")
        scene.see("FIRST-END")
        scene.wait(lambda: scene.log()["state"] != "live")
        in_process("rewind", "run", 1)
        scene.type("/rewind")
        scene.see(r"\(current\)")
        scene.press("Up")
        scene.press("Enter")
        scene.see("Restore conversation")
        scene.press("Enter")
        scene.wait(lambda: "Restore conversation" not in scene.screen and "WITHDRAWN" in scene.screen)
        scene.press("C-u")
        scene.type("EDITED")
        scene.see("SECOND-END")
    assert [each.text for each in scene.model.conversations[-1]].count("EDITED") == 1


@only_claude
def test_what_its_own_file_tools_wrote_goes_back(client, scene):
    path = str(scene.workspace / "app.py")
    edit = Call("Edit", {"file_path": path, "old_string": "v1", "new_string": "v2"})
    write = Call("Write", {"file_path": str(scene.workspace / "deep/new.py"), "content": "x"})
    requests = scene.play(
        client.start("Do the task."),
        Call("Read", {"file_path": path}),
        [edit, write, client.sh("sleep 1")],
        rewind(0),
        "Done.",
    )
    assert "Files put back: app.py\nFiles removed: deep/new.py" in requests[-1][-2].text
