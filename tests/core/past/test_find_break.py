import threading
from functools import partial

import pytest

from agentrewind._sandbox.local import namespace
from agentrewind.adapter import Remote
from tests.boxes import docker
from tests.core.files.support import texts, write
from tests.core.past.support import modelled, require_namespaces, wait_for
from tests.core.run.test_move import execute

STEPS = "echo sound > app", "touch early", "echo broken > app", "touch late"
CHECK = 'echo "it is $(cat app)"; grep -q sound app'


@pytest.fixture(autouse=True)
def _namespaces():
    require_namespaces()


def test_the_answer_has_the_checkpoint_the_step_its_change_and_both_outputs(box):
    with modelled(box.workspace) as model:
        model.sh(*STEPS)
        answer = model.gets("find_break", command=f"touch litter; {CHECK}")
        assert answer.startswith("The last good checkpoint is 2. The first bad one is 3.\n")
        assert "\n2: shell(echo broken > app)" in answer and "\n-sound\n+broken\n" in answer
        assert answer.endswith("output:\nit is sound\nExit code 0.\nThe failing output:\nit is broken\nExit code 1.")
        assert model.sh("cat app; ls").split() == ["broken", "app", "early", "late"]
        assert model.gets("list_checkpoints").startswith("You are at checkpoint 6. Rewinds left: 10.")
        model.gets("rewind", checkpoint=2, lesson="Leave app alone.")
        assert model.sh("cat app; ls").split() == ["sound", "app", "early"]


def test_a_check_is_taken_by_its_id_unless_it_is_hidden(workspace):
    hidden = {"id": "grader", "run": "touch ../ran; echo SECRET; false", "feedback": "Not yet."}
    with modelled(workspace, checks=[{"id": "tests", "run": CHECK}, hidden]) as model:
        model.sh(*STEPS)
        answer = model.gets("find_break", command="tests")
        assert "last good checkpoint is 2" in answer and "it is broken" in answer
        assert "hidden" in model.is_refused("find_break", command="grader")
    assert not (workspace.parent / "ran").exists()


def test_it_says_when_there_is_no_break_and_takes_a_hang_or_a_crash_for_a_failure(workspace):
    with modelled(workspace) as model:
        model.sh("touch bad")
        assert "does not fail now" in model.gets("find_break", command="true")
        assert "never passed" in model.gets("find_break", command="no-such-program")
        assert "Stopped after 1 s." in model.gets("find_break", command="test ! -e bad || sleep 600", timeout=1)
        assert "last good checkpoint is 0" in model.gets("find_break", command="test ! -e bad || kill -SEGV $$")
        for command in (None, " ", ["ls"], "a\0b", "x" * 30_000):
            assert "`command`" in model.is_refused("find_break", command=command)


def test_the_answer_is_bounded(workspace):
    with modelled(workspace) as model:
        model.sh("for n in {1..50}; do seq 9999 > file-$n; done")
        answer = model.gets("find_break", command="seq 999999; test ! -e file-1")
    assert len(answer) < 8_000 and "[cut]" in answer and answer.endswith("999999\nExit code 1.")


def test_the_change_shows_no_file_that_the_agent_may_not_read(start_container):
    box = start_container("--user=1000:1000")
    as_root = partial(docker, "exec", "-u0", box.name, "bash", "-ec")
    as_root("mkdir -p /work; chown 1000 /work")
    with modelled(box.workspace) as model:
        model.sh(*STEPS[:3])
        as_root("umask 077; echo SECRET > /work/key")
        answer = model.gets("find_break", command=CHECK)
    assert "+broken" in answer and "added key" in answer and "SECRET" not in answer


def test_the_change_shows_no_file_that_has_been_excluded_since(workspace):
    with modelled(workspace) as model:
        model.sh(STEPS[0], "echo broken > app; echo SEC''RET > .env")
        model.turn.before_model()
        harness, harness.token = model.harness, model.turn.token
    with harness.open("run", workspace, config={"tools": "all", "exclude": [".env"]}) as model.turn:
        answer = model.gets("find_break", command=CHECK)
    assert "+broken" in answer and "SECRET" not in answer


def test_a_probe_lacks_the_variables_that_are_withheld_from_the_agent(box, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "SECRET")
    monkeypatch.setenv("AGENTREWIND_MIRROR_KEY", "SECRET")
    with modelled(box.workspace, withheld=["MODEL_KEY"]) as model:
        assert "[][]" in model.gets("find_break", command='echo "[$MODEL_KEY][$AGENTREWIND_MIRROR_KEY]"')


def test_it_can_be_stopped(workspace):
    with modelled(workspace) as model:
        model.turn.before_model()
        stop, begun = threading.Event(), workspace.parent / "begun"
        threading.Thread(target=lambda: (wait_for(begun.exists), stop.set())).start()
        call = model.harness.call("find_break", command=f"touch {begun}; sleep 600")
        assert "stopped" in model.turn.answer(call, [call], stop).text


def test_a_model_never_has_this_machines_files_moved(workspace, monkeypatch):
    monkeypatch.setattr(namespace, "obstacle", lambda: "unshare: Operation not permitted")
    write(workspace, {"file": "x"})
    with modelled(workspace) as model:
        assert [tool["name"] for tool in model.turn.tools] == ["list_checkpoints", "rewind", "read_checkpoint"]
        assert "cannot work on this machine" in model.is_refused("find_break", command="touch ../ran")
    assert not (workspace.parent / "ran").exists()


@pytest.mark.parametrize("is_here", [False, True])
def test_it_runs_in_a_remote_sandbox_unless_that_is_this_machine(workspace, is_here):
    with modelled(Remote(execute, str(workspace), is_here=is_here)) as model:
        model.sh(*STEPS)
        assert ("last good checkpoint is 2" in model.ask("find_break", command=CHECK).text) != is_here
        assert model.gets("read_checkpoint", checkpoint=1, path="app") == "sound\n"
    assert texts(workspace) == {"app": "broken\n", "early": "", "late": ""}


def test_in_a_container_it_runs_alone_and_with_no_process_of_the_run(container):
    with modelled(container.workspace) as model:
        model.sh(*STEPS)
        model.turn.before_model()
        calls = [model.harness.call("find_break", command=CHECK), model.harness.call("shell", command="ls")]
        assert "Call it alone" in model.turn.answer(calls[0], calls).text
        for call in calls:
            model.harness.result(call)
        model.sh("sleep 600 &")
        assert "Stop them first" in model.is_refused("find_break", command=CHECK)
        model.sh("kill %1; wait")
        assert "last good checkpoint is 2" in model.gets("find_break", command=CHECK)


def test_a_directory_that_is_mounted_in_a_container_ends_as_it_was(start_container, workspace):
    box = start_container("--volume", f"{workspace}:/work")
    with modelled(box.workspace) as model:
        model.sh(*STEPS)
        assert "last good checkpoint is 2" in model.gets("find_break", command=CHECK)
    assert sorted(path.name for path in workspace.iterdir()) == ["app", "early", "late"]
