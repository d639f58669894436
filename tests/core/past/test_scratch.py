"""Probes on a scratch copy."""

import os
import subprocess
import sys

import psutil
import pytest

from agentrewind import RewindError, Run
from agentrewind._sandbox.local import namespace
from tests.boxes import LocalBox
from tests.command import COMMAND, agentrewind
from tests.core.files.support import commit, git, identities, repository, texts, write
from tests.core.past.support import require_namespaces, steps, wait_for
from tests.oracle import exact_listing, listing


@pytest.fixture(autouse=True)
def _namespaces():
    require_namespaces()


@pytest.fixture
def here(workspace):
    return LocalBox(workspace)


def test_a_command_finds_the_old_files_at_the_workspaces_path_and_the_real_ones_never_move(workspace, here, store):
    write(workspace, {"file": "old", "gone/x": "x"})
    with Run.open("run", workspace) as run:
        steps(run, here, "echo -n new > file; rm -r gone; touch made")
        write(workspace, {"unsaved": "x"})
        before, saved = identities(workspace), run.checkpoints()
        script = f"pwd; cat {workspace}/file; echo; ls; rm -r {workspace}/*; touch litter; exit 3"
        assert run.exec(0, script) == (3, f"{workspace}\nold\nfile\ngone\n")
        assert identities(workspace) == before and run.checkpoints() == saved
    assert not list((store / "scratch").iterdir())


def test_the_copy_is_exact(workspace, here):
    here.sh("mkdir -m 550 shut; echo x > a; ln a b; ln -s /nowhere link; chmod 4751 a; touch -d 2001-01-01 a")
    then = exact_listing(workspace)
    with Run.open("run", workspace, config={"mtimes": "exact"}) as run:
        steps(run, here, "rm -r b link shut; echo y > a; mkdir link")
        program = "from tests.oracle import *; print(exact_listing('.'))"
        seen = run.exec(0, f'PYTHONPATH={os.getcwd()} {sys.executable} -B -c "{program}"')
    assert seen.output.strip() == str(then)


def test_a_venv_that_is_gone_works_as_it_did(workspace, here):
    with Run.open("run", workspace) as run:
        tool = f"printf '#!{workspace}/.venv/bin/python\\nimport sys; print(sys.prefix)' > tool; chmod +x tool"
        steps(run, here, f"{sys.executable} -m venv --without-pip .venv; {tool}", "rm -r .venv")
        assert run.exec(1, "./tool") == (0, f"{workspace}/.venv\n")


@pytest.mark.parametrize("count", [2, 300], ids=["small", "large"])
def test_what_is_excluded_is_there_as_it_is_now_and_cannot_be_harmed(workspace, here, count):
    write(workspace, {"deep/.env": "old"} | {f"cache/{n}": "old" for n in range(count)})
    with Run.open("run", workspace, config={"exclude": [".env", "cache/"]}) as run:
        steps(run, here, "echo -n new | tee deep/.env cache/0 file")
        before = identities(workspace)
        seen = run.exec(0, "cat deep/.env cache/0; exec 2>/dev/null; echo x | tee -a deep/.env cache/0; rm cache/1")
        assert seen.output == "newnewx\n"
        assert identities(workspace) == before


@pytest.mark.parametrize("count", [2, 300], ids=["small", "large"])
@pytest.mark.parametrize("harm", ["echo x >> deep/cache/0; touch deep/cache/new", "rm -rf deep", "mv deep away"])
def test_no_probe_finds_what_an_earlier_one_did_to_excluded_paths(workspace, here, count, harm):
    write(workspace, {f"deep/cache/{n}": "now" for n in range(count)})
    with Run.open("run", workspace, config={"exclude": ["cache/", "*.log"]}) as run:
        steps(run, here, "touch a", "touch bad", "touch b")
        is_fresh = "test $(cat deep/cache/0) = now -a ! -e deep/cache/new -a ! -e away -a ! -e x.log || exit 200"
        assert run.bisect(f"{is_fresh}; touch x.log; {harm}; test ! -e bad").last_good == 1


def test_many_excluded_files_are_not_all_copied(workspace, here):
    here.sh("truncate -s 50M {1..9}.bin")
    with Run.open("run", workspace, config={"exclude": ["*.bin"]}) as run:
        run.checkpoint()
        assert run.exec(0, "cat *.bin | wc -c").output == f"{450 << 20}\n"
        assert run.exec(0, "for each in *.bin; do test -w $each && echo -n x; done").output == "xx"


def test_an_excluded_path_gives_way_where_a_file_was(workspace, here):
    write(workspace, {"tool": "a file"})
    with Run.open("run", workspace, config={"exclude": ["cache"]}) as run:
        steps(run, here, "rm tool; mkdir -p tool/cache; touch tool/cache/x")
        assert run.exec(0, "cat tool") == (0, "a file")


def test_git_in_a_subdirectory_cannot_reach_the_work_beside_it(tmp_path):
    first = repository(top := tmp_path / "top")
    write(top, {"first": "uncommitted", "inner/file": ""})
    with Run.open("run", top / "inner") as run:
        run.checkpoint()
        assert run.exec(0, "git log --format=%H") == (0, f"{first}\n")
        assert not any(run.exec(0, f"git {each}").exit_code == 0 for each in ("stash", "reset --hard", "checkout :/"))
    assert (top / "first").read_text() == "uncommitted"


def test_a_link_that_a_probe_leaves_leads_no_write_outside(workspace, here, tmp_path):
    write(workspace, {"deep/.env": "now"})
    write(tmp_path, {"outside/.env": "theirs"})
    with Run.open("run", workspace, config={"exclude": [".env"]}) as run:
        steps(run, here, "touch bad")
        command = f"grep -q now deep/.env || exit 200; rm -r deep; ln -s {tmp_path}/outside deep; test ! -e bad"
        assert run.bisect(command).last_good == 0
    assert texts(tmp_path / "outside") == {".env": "theirs"}


def test_a_command_that_never_passes_is_told_what_is_different_here(workspace, here):
    write(workspace, {f"build/{n}": "" for n in range(300)})
    here.sh("mkfifo pipe")
    with Run.open("run", workspace, config={"exclude": ["build/"]}) as run:
        run.checkpoint()
        summary = run.bisect("rm -r build").summary
    assert all(words in summary for words in ("fresh bash", "or renamed: build.", "absent here: pipe."))


def test_git_in_a_worktree_sees_the_head_of_then_and_cannot_move_the_real_one(workspace, tmp_path):
    first = repository(tmp_path / "main")
    git(tmp_path / "main", "worktree", "add", "-b", "work", workspace)
    with Run.open("run", workspace) as run:
        run.checkpoint()
        commit(workspace, {"first": "2"})
        run.checkpoint()
        before = listing(tmp_path / "main")
        script = "git rev-parse HEAD; git status --short; git -c user.name=x -c user.email=x commit -qm x --allow-empty"
        assert run.exec(0, script) == (0, f"{first}\n")
        assert listing(tmp_path / "main") == before


@pytest.mark.parametrize("exclude", [[], ["out", "__pycache__/"]], ids=["saved", "excluded"])
def test_no_state_is_judged_by_anothers_build(workspace, here, exclude):
    write(workspace, {"Makefile": "out: a.txt\n\tcp a.txt out\n", "a.txt": "0", "m.py": "v = 0"})
    build = f"make -s && {sys.executable} -E -c \"import m; print(m.v, open('out').read())\""
    with Run.open("run", workspace, config={"exclude": exclude}) as run:
        # Each in a second of its own, or Python would be wrong in the run itself.
        edit = "echo -n {0} > a.txt; echo -n 'v = {0}' > m.py; touch -d @100000000{0} m.py"
        steps(run, here, *(f"{edit.format(n)}; {build}" for n in range(1, 8)))
        run.bisect(f"echo $({build}) $(cat a.txt) >> ../seen; false")
    assert sorted((workspace.parent / "seen").read_text().splitlines()) == [f"{n} {n} {n}" for n in range(8)]


def test_what_a_probe_leaves_is_gone_for_the_next(workspace, here):
    litter = f"test ! -e litter -a ! -e socket || exit 200; mkdir -p litter/x; chmod 0 litter; {sys.executable} -c"
    litter += " \"import socket; socket.socket(socket.AF_UNIX).bind('socket')\"; sleep 600 & echo $! >> ../pids"
    with Run.open("run", workspace) as run:
        steps(run, here, "touch a", "touch bad", "touch b")
        assert run.bisect(f"{litter}\ntest ! -e bad; code=$?; rm -f a b bad; exit $code").last_good == 1
    pids = (workspace.parent / "pids").read_text().split()
    assert len(pids) > 2 and not any(map(is_running, pids))


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_probe_stops_none_of_the_runs_processes_and_a_hang_ends(workspace):
    with Run.open("run", workspace) as run:
        run.checkpoint()
        job = run.shell("sleep 600 & echo $!").output
        assert run.exec(0, "echo begun; sleep 600", timeout=1).exit_code is None
        assert is_running(job)


@pytest.mark.parametrize("tidy", [("gc",), ("exec", "run", 0, "true")], ids=["gc", "next probe"])
def test_after_kill_9_the_files_are_untouched_and_the_rest_is_cleared_later(workspace, here, store, tmp_path, tidy):
    with Run.open("run", workspace) as run:
        steps(run, here, "echo old > file", "echo new > file")
    before, pid = identities(workspace), tmp_path / "pid"
    script = f"echo ruined > file; echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600"
    with subprocess.Popen([COMMAND, "exec", "run", "1", script]) as probe:
        wait_for(pid.exists)
        agentrewind(*tidy)
        assert is_running(pid.read_text()) and len(list((store / "scratch").iterdir())) == 1
        probe.kill()
    assert identities(workspace) == before
    agentrewind(*tidy)
    assert not is_running(pid.read_text()) and not list((store / "scratch").iterdir())


def test_the_command_passes_on_words_input_and_exit_code(workspace, here):
    with Run.open("run", workspace) as run:
        steps(run, here, "echo old > 'a $file'", "rm a*")
        # Beside the live run.
        assert agentrewind("exec", "run", 1, "--", "cat", "a $file", "-", input="typed").stdout == "old\ntyped"
    done = agentrewind("exec", "run", 1, "--", "echo out; echo error >&2; exit 42", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (42, "out\n", "error\n")
    assert agentrewind("exec", "run", 1, "--", "no-such-program", "x", check=False).returncode == 127
    assert agentrewind("exec", "run", 1, "--", "kill $$", check=False).returncode == 143
    assert "no checkpoint 9" in agentrewind("exec", "run", 9, "true", check=False).stderr


def test_without_a_namespace_a_person_must_ask_for_a_probe_in_place(workspace, here, monkeypatch):
    monkeypatch.setattr(namespace, "obstacle", lambda: "unshare: Operation not permitted")
    with Run.open("run", workspace) as run:
        steps(run, here, "echo -n old > file", "echo -n new > file")
        for probe in (lambda: run.exec(1, "touch ../ran"), lambda: run.bisect("touch ../ran")):
            with pytest.raises(RewindError, match=r"Operation not permitted.*in_place=True"):
                probe()
        assert run.exec(1, "cat file", in_place=True).output == "old"
    assert texts(workspace) == {"file": "new"} and not (workspace.parent / "ran").exists()


def test_a_mount_that_fails_runs_nothing_and_is_no_verdict(workspace, here, monkeypatch):
    launcher = namespace.Namespace.launcher
    missing = namespace.Layer([b"/no/such/source"], b"/no/such/target", b"/no/such/changes", [])
    monkeypatch.setattr(namespace.Namespace, "launcher", lambda self, layers: launcher(self, [missing]))
    with Run.open("run", workspace) as run:
        steps(run, here, "touch a")
        with pytest.raises(RewindError, match="could not be mounted"):
            run.bisect("touch ran")
    assert not (workspace / "ran").exists()
