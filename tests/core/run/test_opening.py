import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from agentrewind import RewindError, Run
from agentrewind._run import opening
from tests.oracle import listing


@pytest.mark.parametrize("other_store", [False, True])
@pytest.mark.parametrize("where", ["project", "project/inner", ".", "alias"])
def test_a_second_live_run_in_the_same_tree_is_refused_naming_the_first(workspace, tmp_path, where, other_store):
    (workspace / "project/inner").mkdir(parents=True)
    (workspace / "alias").symlink_to("project")
    second = ("second", workspace / where, tmp_path / "other" if other_store else None)
    with Run.open("first", workspace / "project"), pytest.raises(RewindError, match=rf"first \(process {os.getpid()}"):
        Run.open(*second)
    Run.open(*second).close()


def test_a_neighbour_whose_name_starts_alike_is_not_nested(workspace):
    (workspace / "app").mkdir()
    (workspace / "app2").mkdir()
    with Run.open("first", workspace / "app"), Run.open("second", workspace / "app2") as second:
        assert second.checkpoint().id == 0


def test_an_exception_releases_the_workspace(workspace):
    with suppress(KeyboardInterrupt), Run.open("first", workspace) as _still_referenced:
        raise KeyboardInterrupt
    Run.open("second", workspace).close()


HOLDER = """
import os, sys
from agentrewind import Run
run = Run.open("holder", sys.argv[1])
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""


def test_a_killed_run_leaves_no_lock_even_if_its_forked_child_lives(workspace, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "elsewhere")}
    command = [sys.executable, "-c", HOLDER, workspace]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as holder:
        assert holder.stdout.readline() == b"forked\n"
        with pytest.raises(RewindError, match=rf"holder \(process {holder.pid}"):
            Run.open("second", workspace)
        holder.kill()
        assert holder.wait() == -signal.SIGKILL
        Run.open("second", workspace).close()


def test_a_forked_child_that_closes_the_run_does_not_unlock_it_for_its_parent(workspace):
    with Run.open("first", workspace) as run:
        run.checkpoint()
        if (child := os.fork()) == 0:
            try:
                run.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        with pytest.raises(RewindError, match="first"):
            Run.open("second", workspace)
        (workspace / "new").touch()
        run.rewind(run.checkpoint().id)
    assert (workspace / "new").exists()


@pytest.mark.parametrize("where", ["workspace", "workspace/deep/store", "alias/store"])
def test_a_store_inside_the_workspace_is_refused_before_it_is_made(workspace, tmp_path, where):
    (tmp_path / "alias").symlink_to(workspace)
    with pytest.raises(RewindError, match="Put the store elsewhere"):
        Run.open("job", workspace, tmp_path / where)
    assert list(workspace.iterdir()) == []


@pytest.mark.parametrize("where", ["users/me", "users", "users/me/project/.."])
def test_home_and_what_holds_it_are_refused(tmp_path, monkeypatch, where):
    (tmp_path / "users/me/project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "users/me"))
    with pytest.raises(RewindError, match="cannot be a workspace"):
        Run.open("job", tmp_path / where)
    Run.open("job", "~/project").close()


def test_the_root_directory_is_refused(store, tmp_path, monkeypatch):
    # The guard alone, which only compares names: a broken one must not get to open `/`.
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(RewindError, match="cannot be a workspace"):
        opening.require_safe("/", store)


def test_a_newer_store_is_refused_and_left_as_it_is(workspace, store):
    Run.open("job", workspace).close()
    with closing(sqlite3.connect(store / "catalog.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    before = listing(store)["catalog.sqlite"]
    with pytest.raises(RewindError, match=r"format 99.*Upgrade"):
        Run.open("job", workspace)
    assert listing(store)["catalog.sqlite"] == before


@pytest.mark.parametrize("exists", [False, True])
def test_only_its_owner_can_read_the_store_whatever_the_umask(workspace, store, exists):
    (workspace / ".env").write_text("SECRET=1")
    umask = os.umask(0)
    try:
        if exists:
            store.mkdir()
        with Run.open("job", workspace) as run:
            run.checkpoint()
            items = listing(store)
    finally:
        os.umask(umask)
    assert {"catalog.sqlite-wal", "packs/1.pack"} <= set(items)
    assert [name for name, item in items.items() if item.mode & 0o077] == []


def test_a_store_in_a_directory_with_other_uses_keeps_its_secrets_and_that_mode(workspace, store):
    store.mkdir()
    store.chmod(0o755)
    (store / "notes").touch()
    with Run.open("job", workspace) as run:
        run.checkpoint()
        assert {name for name, item in listing(store).items() if item.mode & 0o077} <= {".", "notes"}
    assert listing(store)["."].mode == 0o755


def test_the_argument_wins_over_the_variable_and_that_over_the_data_directory(workspace, store, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)

    def stores():
        return {path.parent.name for path in tmp_path.rglob("catalog.sqlite")}

    Run.open("job", workspace, tmp_path / "given").close()
    assert stores() == {"given"}
    Run.open("job", workspace).close()
    assert stores() == {"given", store.name}
    monkeypatch.delenv("AGENTREWIND_STORE")
    Run.open("job", workspace).close()
    assert stores() == {"given", store.name, "agentrewind"}
