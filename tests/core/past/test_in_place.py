"""Probes that move the workspace's own files."""

import json
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from agentrewind import RewindError, Run
from tests.boxes import LocalBox, state
from tests.command import COMMAND, agentrewind
from tests.core.files.support import commit, git, repository, texts, write
from tests.core.past.support import modelled, steps, wait_for
from tests.core.run.faults import CtrlC, Kill, in_child, sweep
from tests.oracle import listing

SCRIPTS = "echo sound > app", "touch early", "echo broken > app", "touch late"
LOOK = "find . -printf '%p %y %m\\n' | sort; cat app unsaved"


def test_it_ends_in_the_present_which_is_saved_first_and_nothing_else_is_listed(box):
    with Run.open("run", box.workspace) as run:
        steps(run, box, *SCRIPTS)
        assert run.exec(1, "cat app; touch litter", in_place=True) == (0, "sound\n")
        assert len(run.checkpoints()) == 5
        box.sh("echo precious > unsaved")
        before = box.sh(LOOK)
        for _ in range(2):
            found = run.bisect("grep -q sound app; code=$?; rm -f *; exit $code", in_place=True)
            assert (found.last_good, found.first_bad) == (2, 3)
            assert box.sh(LOOK) == before
        assert len(run.checkpoints()) == 6 and run.cat(5, "unsaved") == b"precious\n"
        assert run.checkpoint().parent == 4
        with pytest.raises(RewindError, match="no rewind to undo"):
            run.undo()


def test_in_a_container_the_command_must_be_asked_for_in_place(container):
    with Run.open("run", container.workspace) as run:
        steps(run, container, "echo old > /etc/setting", "echo new > /etc/setting")
    assert "--in-place" in agentrewind("exec", "run", 1, "true", check=False).stderr
    done = agentrewind("exec", "run", 1, "--in-place", "--", "pwd; cat /etc/setting; exit 3", check=False)
    assert (done.returncode, done.stdout) == (3, "/work\nold\n")
    found = json.loads(agentrewind("bisect", "run", "--in-place", "--json", "grep old /etc/setting").stdout)
    assert found["last_good"] == 1 and container.sh("cat /etc/setting") == "new"


def test_it_is_refused_while_the_run_has_processes_and_leaves_the_shell_as_it_is(box):
    with Run.open("run", box.workspace) as run:
        steps(run, box, "touch a", "mkdir sub")
        job = run.shell("cd sub; MOOD=calm; sleep 600 & echo $!").output.strip()
        with pytest.raises(RewindError, match=r"the run's processes: .*sleep 600.* Stop them first"):
            run.exec(0, "true", in_place=True)
        run.shell(f"kill {job}; wait")
        left = run.exec(0, "sleep 600 & echo $!", in_place=True).output.strip()
        assert not state(box, left)
        assert run.shell("touch here; echo $MOOD $PWD").output == f"calm {box.directory}/sub\n"
    assert box.sh("ls sub") == "here"


def test_it_is_refused_while_a_service_runs_or_the_run_is_live_elsewhere(workspace):
    with Run.open("run", workspace, config={"services": ["sleep 600"]}) as run:
        run.checkpoint()
        with pytest.raises(RewindError, match="the run's services"):
            run.bisect("touch ../ran", in_place=True)
        assert agentrewind("exec", "run", 0, "--in-place", "touch ../ran", check=False).returncode == 1
    assert not (workspace.parent / "ran").exists()


def test_it_is_refused_while_another_program_has_a_database_open(workspace):
    with closing(sqlite3.connect(workspace / "app.db")) as db, Run.open("run", workspace) as run:
        db.executescript("create table t(x)")
        run.checkpoint()
        with pytest.raises(RewindError, match=r"app\.db \(in use by .*Close it first"):
            run.exec(0, "touch ../ran", in_place=True)
    assert not (workspace.parent / "ran").exists()


def test_the_result_names_a_file_that_could_not_move(workspace):
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), *SCRIPTS)
        with open(workspace / "app", "a"):
            summary = run.bisect("grep -q sound app", in_place=True).summary
    assert "These stayed as they are now, which may have decided it: app (in use by" in summary


@pytest.mark.parametrize("name", ["results", "app"], ids=["opened before it moved", "opened afterwards"])
def test_what_a_writer_adds_before_it_closes_its_file_is_not_lost(workspace, store, name):
    def until(file):
        return f"until [ -e ../{file} ]; do sleep 0.01; done"

    writer = f"{until('1')}; exec 3>> {name}; echo ROW >&3; touch ../open; {until('2')}; exec 3>&-; touch ../closed"
    probe = f"if [ -e ../1 ]; then touch ../2; {until('closed')}; else touch ../1; {until('open')}; fi"
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), *SCRIPTS)
        with subprocess.Popen(["bash", "-c", writer], cwd=workspace):
            run.bisect(f"{probe}; false", bad=2, in_place=True)
    copies = [workspace / name] if name == "results" else store.glob("overwritten/**/app")
    assert any("ROW" in copy.read_text() for copy in copies)


def test_a_file_in_use_that_the_command_deletes_comes_back_and_one_that_it_writes_is_named(workspace, caplog):
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), "mkdir sub; echo -n old > sub/log", "echo -n new | tee log sub/log other")
        with open(workspace / "log", "a"), open(workspace / "other", "a"):
            run.exec(1, "rm log; echo -n more >> other", in_place=True)
    assert texts(workspace) == {"log": "new", "sub/log": "new", "other": "newmore"}
    assert "keep what was written meanwhile: other" in caplog.text


def test_a_socket_stays_only_while_someone_serves_it(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    with Run.open("run", workspace) as run, socket.socket(socket.AF_UNIX) as server:
        run.checkpoint()
        server.bind("../live")
        with socket.socket(socket.AF_UNIX) as ended:
            ended.bind("../dead")
        run.exec(0, "mv ../live ../dead .", in_place=True)
    assert [path.name for path in workspace.iterdir()] == ["live"]


def test_a_socket_or_too_much_output_that_a_probe_leaves_goes_too(box):
    with Run.open("run", box.workspace, config={"max_files": 50} if isinstance(box, LocalBox) else {}) as run:
        steps(run, box, *SCRIPTS)
        before = box.sh("ls")
        found = run.bisect("mkdir out && mkfifo out/pipe && touch out/{1..60} && grep -q sound app", in_place=True)
        assert found.last_good == 2 and box.sh("ls") == before
        if isinstance(box, LocalBox):
            box.sh("touch {1..60}")
            with pytest.raises(RewindError, match="max_files"):
                run.checkpoint()


def test_git_cannot_lose_a_worktrees_later_commits(workspace, tmp_path):
    repository(tmp_path / "main")
    git(tmp_path / "main", "worktree", "add", "-b", "work", workspace)
    with Run.open("run", workspace) as run:
        run.checkpoint()
        latest = commit(workspace, {"first": "2"})
        LocalBox(workspace).sh("echo staged > more; git add more")
        run.checkpoint()
        assert run.exec(0, "git gc -q --prune=now; cat first", in_place=True) == (0, "1")
    assert (git(workspace, "rev-parse", "HEAD"), git(workspace, "status", "--short")) == (latest, "A  more")
    git(workspace, "fsck")


def test_what_could_not_be_put_back_is_named(workspace, caplog):
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), *SCRIPTS)
        holder = "while [ ! -e ../begun ]; do sleep 0.01; done; exec 3>> app; touch ../held; read"
        with subprocess.Popen(["bash", "-c", holder], cwd=workspace, stdin=subprocess.PIPE):
            run.exec(1, "touch ../begun; while [ ! -e ../held ]; do sleep 0.01; done", in_place=True)
    assert "Not all is as it was before the probe, at checkpoint 4" in caplog.text and "app (in use" in caplog.text


def test_what_is_saved_in_the_workspace_during_a_probe_is_not_lost(workspace, store):
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), *SCRIPTS)
    done = agentrewind("exec", "run", 1, "--in-place", "echo -n 'typed meanwhile' > app")
    assert (workspace / "app").read_text() == "broken\n"
    assert list(texts(store / "overwritten").values()) == ["typed meanwhile"]
    assert f"Copies are in {store}/overwritten/" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_command_that_is_stopped_returns_to_the_present_then_or_at_the_next_use(workspace, tmp_path, number):
    box, pid = LocalBox(workspace), tmp_path / "pid"
    with Run.open("run", workspace) as run:
        steps(run, box, *SCRIPTS)
    write(workspace, {"unsaved": "precious"})
    before = listing(workspace)
    script = f"echo $$ > {pid}.new; mv {pid}.new {pid}; while true; do touch litter; sleep 0.05; done"
    with subprocess.Popen([COMMAND, "exec", "run", "1", "--in-place", script], stderr=subprocess.DEVNULL) as probe:
        wait_for(pid.exists)
        probe.send_signal(number)
    if number == signal.SIGKILL:
        assert (workspace / "app").read_text() == "sound\n"
        for command in (["bisect", "run", "false"], ["undo", "run"]):
            assert "agentrewind checkpoint run" in agentrewind(*command, check=False).stderr
        assert "Returned from an interrupted probe" in agentrewind("checkpoint", "run").stderr
    assert listing(workspace) == before and not state(box, pid.read_text().strip())


@pytest.mark.parametrize("kind", [Kill, CtrlC])
def test_a_crash_at_any_instant_ends_in_the_present(tmp_path, kind):
    def trial(fault):
        place = tmp_path / f"trial-{len(list(tmp_path.iterdir()))}"
        workspace, store = place / "workspace", place / "store"
        write(workspace, {"app": "sound", "gone/x": "x"})
        with Run.open("run", workspace, store) as run:
            steps(run, LocalBox(workspace), "echo broken > app; rm -r gone")
        write(workspace, {"unsaved": "precious"})
        before = listing(workspace)

        def work():
            with Run.open("run", workspace, store) as run:
                try:
                    with fault.armed():
                        run.exec(0, "touch litter", in_place=True)
                except KeyboardInterrupt:
                    run.checkpoint()

        in_child(fault, work)
        with Run.open("run", workspace, store):
            assert listing(workspace) == before

    sweep(kind, trial, 12)


def test_an_agent_goes_on_as_it_was_after_a_persons_probe(workspace):
    with modelled(workspace) as model:
        model.sh(*SCRIPTS)
        model.turn.before_model()
        harness, harness.token = model.harness, model.turn.token
    write(workspace, {"mine": "the person's"})
    agentrewind("bisect", "run", "--in-place", "grep -q sound app")
    talk = list(harness.messages)
    with harness.open("run", workspace, config={"tools": "all"}) as model.turn:
        assert "no checkpoint 5" in model.is_refused("rewind", checkpoint=5, lesson="No.")
        assert harness.messages[: len(talk)] == talk and len(harness.messages) == len(talk) + 2
        model.gets("rewind", checkpoint=2, lesson="Leave app alone.")
        model.turn.before_model()
    assert texts(workspace) == {"app": "sound\n", "early": "", "mine": "the person's"}
