"""Closing any descriptor of a file drops the process's POSIX locks on it, so the host must never open one."""

import fcntl
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from agentrewind import Run
from agentrewind._cli.main import main as command_line
from tests.core.files.support import git, repository, write


def elsewhere(program, path):
    """Runs a program on a file in another process, and returns what it printed."""
    command = [sys.executable, "-I", "-c", f"import fcntl, sqlite3, sys; path = sys.argv[1]\n{program}", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def is_locked(path):
    attempt = "try: fcntl.lockf(open(path, 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)\nexcept OSError: print('locked')"
    return elsewhere(attempt, path) == "locked"


def test_rows_that_the_host_commits_after_a_checkpoint_are_not_lost(run, workspace):
    count = "db = sqlite3.connect(path); print(*db.execute('SELECT count(*) FROM rows').fetchone()); db.close()"
    with closing(sqlite3.connect(workspace / "app.db", autocommit=True)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE rows (value); INSERT INTO rows VALUES (1)")
        run.checkpoint()
        # One that finds no lock takes itself for the last user, and deletes the log as it closes.
        assert elsewhere(count, workspace / "app.db") == "1"
        db.execute("INSERT INTO rows VALUES (2)")
        assert elsewhere(count, workspace / "app.db") == "2"


@pytest.mark.parametrize("size", [10, 2 << 20], ids=["small", "chunked"])
def test_a_lock_lasts_through_everything_that_reads_the_workspace(run, workspace, monkeypatch, size):
    write(workspace, {"locked": "x" * size, "edited": "old"})

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["agentrewind", *words])
        with pytest.raises(SystemExit) as ended:
            command_line()
        assert not ended.value.code

    reading = [partial(command, "diff", "test", "0"), partial(command, "rewind", "test", "0", "--dry-run")]
    with open(workspace / "locked", "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        for work in (run.checkpoint, lambda: run.rewind(0), run.undo, *reading):
            write(workspace, {"edited": repr(work)})
            (workspace / "locked").chmod(0o644)  # So that it is read again.
            work()
            assert is_locked(workspace / "locked"), work
    assert not is_locked(workspace / "locked")


def test_a_lock_on_a_worktrees_files_lasts_through_a_checkpoint_and_a_fork(tmp_path):
    main, linked = tmp_path / "main", tmp_path / "linked"
    repository(main)
    git(main, "worktree", "add", linked)
    paths = [linked / ".git", main / ".git/worktrees/linked/gitdir", main / ".git/config"]
    with open(paths[0], "r+") as one, open(paths[1], "r+") as two, open(paths[2], "r+") as three:
        for file in (one, two, three):
            fcntl.lockf(file, fcntl.LOCK_EX)
        with Run.open("test", linked) as run:
            run.fork(run.checkpoint().id, tmp_path / "copy", "copy")
        assert all(map(is_locked, paths))
    assert git(tmp_path / "copy", "rev-parse", "HEAD") == git(linked, "rev-parse", "HEAD")
