"""What the run started after a checkpoint is stopped, and nothing else is."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from agentrewind import RewindError, Run
from agentrewind._run import rewind
from agentrewind._sandbox.guest import procfs
from agentrewind._sandbox.guest.processes import Table
from agentrewind.adapter import ToolCall
from tests.boxes import LocalBox, state
from tests.command import COMMAND, agentrewind
from tests.minimal.harness import Minimal
from tests.parts import Setting


def until(condition):
    while not condition():
        time.sleep(0.01)


def is_alive(box, pid):
    return bool(state(box, pid))


@pytest.fixture
def local(workspace):
    return LocalBox(workspace)


@pytest.fixture
def spawn():
    """Runs a command that prints a pid. What is left of it on this machine is killed at the end."""
    started = []

    def spawn(run, command):
        code, output = run.shell(command, 60) if isinstance(run, Run) else run.shells.run(command, 60)
        assert code == 0, output
        pid = int(output)
        if getattr(run, "_live", None) is None or run._live.sandbox.is_local:
            started.append((pid, procfs.status(pid).start))
        return pid

    yield spawn
    for pid, start in started:
        procfs.send(pid, start, signal.SIGKILL)


def test_later_processes_are_stopped_however_they_hide(box, spawn):
    with Run.open("job", box.workspace) as run:
        earlier = spawn(run, "sleep 601 & echo $!")
        point = run.checkpoint()
        later = [
            spawn(run, command)
            for command in (
                "sleep 602 & echo $!",
                "nohup sleep 603 >/dev/null 2>&1 & echo $!; disown",
                "setsid bash -c 'sleep 604 & echo $!'",
                "(env -i setsid sleep 605 >&- 2>&- & echo $!)",
                "(ulimit -x unlimited; setsid sleep 606 & echo $!)",
                "(trap '' TERM; sleep 607 & echo $!)",
                "sleep 608 & kill -STOP $!; echo $!",
            )
        ]
        memory = run.rewind(point.id).memory
        assert [pid for pid in later if is_alive(box, pid)] == []
        assert is_alive(box, earlier)
        assert "now stopped: sleep 602, sleep 603" in memory
        assert "sleep 601" not in memory


def test_a_strangers_process_and_another_runs_are_left(box, tmp_path, spawn):
    (tmp_path / "other").mkdir()
    with Run.open("job", box.workspace) as run, Run.open("other", tmp_path / "other") as other:
        run.shell("true")
        point = run.checkpoint()
        stranger = box.sh("sleep 600 >/dev/null 2>&1 & echo $!")
        others = spawn(other, "sleep 600 & echo $!")
        run.rewind(point.id)
        assert is_alive(box, stranger)
        box.sh(f"kill {stranger}")
        assert is_alive(LocalBox(tmp_path), others)


def test_a_process_that_has_inherited_a_pid_is_not_signalled():
    with subprocess.Popen(["sleep", "600"]) as heir:
        procfs.send(heir.pid, procfs.status(heir.pid).start - 1, signal.SIGKILL)
        heir.terminate()
    assert heir.returncode == -signal.SIGTERM


def test_a_rewind_spares_its_own_process_and_ancestors_though_the_run_started_them(workspace, tmp_path, spawn):
    go, done = tmp_path / "go", tmp_path / "done"
    with Run.open("job", workspace) as run:
        run.checkpoint()
        spawn(run, f"(until [ -e {go} ]; do sleep 0.02; done; {COMMAND} rewind job 0; echo $? > {done}) & echo $!")
    go.touch()
    until(lambda: done.exists() and done.read_text())
    assert done.read_text() == "0\n"


def test_a_process_that_has_gone_is_named_and_not_run_again(box, spawn):
    with Run.open("job", box.workspace) as run:
        pid = spawn(run, "bash -c 'echo ran >> log; exec sleep 600' & until [ -s log ]; do :; done; echo $!")
        until(lambda: box.sh(f"ps -o comm= -p {pid}") == "sleep")
        point = run.checkpoint()
        run.shell(f"kill {pid}; wait")
        assert "gone now and not started again: sleep 600" in run.rewind(point.id).memory
        assert box.sh("cat log") == "ran"


def test_what_a_process_writes_as_it_dies_is_saved_and_reverted(box, spawn):
    with Run.open("job", box.workspace) as run:
        point = run.checkpoint()
        dying = "trap 'echo last words > will; exit' TERM; touch up; while :; do sleep 0.05; done"
        spawn(run, f"({dying}) 2>&- & until [ -e up ]; do :; done; echo $!")
        run.rewind(point.id)
        assert box.sh("ls") == ""
        assert "gone now" in run.undo().memory
        assert box.sh("cat will") == "last words"


def test_a_process_outlives_the_run_and_is_stopped_from_the_command_line(box, spawn):
    with Run.open("job", box.workspace) as run:
        run.checkpoint()
        run.shell("(until [ -e go ]; do sleep 0.02; done; seq 99999 && touch printed; exec sleep 600) &")
        pid = spawn(run, "echo $!")
    box.sh("touch go; until [ -e printed ]; do sleep 0.02; done")
    assert "now stopped" in agentrewind("rewind", "job", 0).stdout
    assert not is_alive(box, pid)


def test_a_refused_rewind_stops_nothing(local, plug_in, spawn):
    part = plug_in(Setting("stubborn", 0))
    part.failures["check"] = ValueError("no")
    with Run.open("job", local.workspace) as run:
        point = run.checkpoint()
        pid, shell = spawn(run, "sleep 600 & echo $!"), run.shell("echo $$")
        part.state = 1
        with pytest.raises(RewindError, match="nothing was changed"):
            run.rewind(point.id)
        assert is_alive(local, pid)
        assert run.shell("echo $$") == shell


def test_a_rewind_that_a_crash_cut_short_stops_processes_when_it_is_completed(local, spawn, monkeypatch):
    with Run.open("job", local.workspace) as run, monkeypatch.context() as patch:
        point = run.checkpoint()
        run.shell("export LATER=1; touch junk")
        patch.setattr(rewind, "carry_out", lambda *_, **__: sys.exit())
        with suppress(SystemExit):
            run.rewind(point.id)
        marking = run._live.activity.processes.marking()
    with subprocess.Popen(["bash", "-c", f"{marking} echo; exec sleep 60"], stdout=subprocess.PIPE) as stray:
        stray.stdout.readline()
        with Run.open("job", local.workspace) as run:
            assert run.shell("ls; echo $LATER").output == "\n"
    assert stray.returncode == -signal.SIGTERM


MAPPER = """
import mmap, os, time
view = mmap.mmap(os.open("data", os.O_RDWR), 0)
for text in (b"one", b"two"):
    while not os.path.exists(text): time.sleep(0.01)
    view[:3] = text
time.sleep(600)
"""


def test_writes_through_an_open_mapping_are_saved(box, spawn):
    user = "" if isinstance(box, LocalBox) else "setpriv --reuid=65534 --regid=65534 --clear-groups"
    with Run.open("job", box.workspace) as run:
        run.shell("printf ... > data; chmod 666 data")
        pid = spawn(run, f"{user} python3 -c '{MAPPER}' & echo $!")
        points = []
        for text in ("one", "two"):
            run.shell(f"touch {text}; until grep -q {text} data; do sleep 0.01; done")
            # Past the time in which a file that has just changed is read again anyway.
            time.sleep(0.1)
            points.append(run.checkpoint())
        run.shell(f"kill {pid}; wait; echo other > data")
        for point, text in zip(points, ("one", "two"), strict=True):
            run.rewind(point.id)
            assert box.sh("cat data") == text


def test_a_change_is_someone_elses_only_while_no_process_of_the_run_is_running(local, spawn):
    with Minimal().open("job", local.workspace) as turn:
        turn.before_model()
        pid = spawn(turn, "(until [ -e go ]; do sleep 0.01; done; touch by-process) & echo $!")
        turn.before_model()
        with turn.waiting():
            local.sh("touch go")
            until(lambda: not is_alive(local, pid))
        turn.before_model()
        with turn.waiting():
            local.sh("touch by-person")
        turn.answer(ToolCall("1", "rewind", {"checkpoint": 0, "lesson": "No."}))
        turn.before_model()
    assert os.listdir(local.directory) == ["by-person"]


def test_checks_run_in_the_sandbox_and_what_they_leave_is_the_runs(box):
    config = {"checks": ["sleep 60 >/dev/null & echo $! > pid; false"]}
    with Minimal().open("job", box.workspace, config=config) as turn:
        turn.before_model()
        assert turn.finish().status == "continue"
    pid = box.sh("cat pid")
    assert is_alive(box, pid)
    agentrewind("rewind", "job", 0)
    assert not is_alive(box, pid)


def test_a_step_reads_only_new_processes_and_none_without_a_shell(workspace, monkeypatch):
    looked, status = [], procfs.status
    monkeypatch.setattr(procfs, "status", lambda pid: looked.append(pid) or status(pid))
    with Run.open("job", workspace) as run:
        run.rewind(run.checkpoint().id)
        assert not looked
        run.shell("true")
        assert os.getpid() in looked
        looked.clear()
        run.checkpoint()
        assert os.getpid() not in looked


def test_a_system_without_proc_is_told_and_its_shell_still_goes_back(workspace, monkeypatch, caplog):
    monkeypatch.setattr(Table, "boot", lambda _: None)
    with Run.open("job", workspace) as run:
        point = run.checkpoint()
        run.shell("later=1")
        assert run.shell("sleep 600", timeout=0.1).exit_code is None
        run.rewind(point.id)
        assert run.shell("echo $later").output == "\n"
    assert "only on Linux" in caplog.text
