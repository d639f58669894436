"""`read_checkpoint` with `copy_to`."""

import sqlite3
from contextlib import closing

from tests.core.files.support import commit, git, repository, texts, write
from tests.core.past.support import modelled
from tests.oracle import listing


def copy(model, path, to, checkpoint=0):
    return model.gets("read_checkpoint", checkpoint=checkpoint, path=path, copy_to=to)


def test_a_directory_comes_back_exactly_and_nothing_else_does(workspace):
    write(workspace, {"data/a": "a", "data/deep/b": b"\0b", "other": "old"})
    (workspace / "data/a").chmod(0o750)
    (workspace / "data/link").symlink_to("/nowhere")
    (workspace / "data/empty").mkdir(mode=0o700)
    before = listing(workspace / "data")
    with modelled(workspace) as model:
        model.sh("rm -r data; echo new > other")
        assert copy(model, "data", "data") == "Copied data of checkpoint 0 to data."
        copy(model, "data", "far/away")
    assert listing(workspace / "data") == listing(workspace / "far/away") == before
    assert (workspace / "other").read_text() == "new\n"


def test_a_copy_is_the_agents_own_step_which_a_rewind_takes_back(box):
    box.sh("echo old > file")
    with modelled(box.workspace) as model:
        model.sh("echo new > file")
        copy(model, "file", "file")
        assert model.sh("cat file") == "old\n"
        assert "changed: file" in model.gets("list_checkpoints").splitlines()[2]
        model.gets("rewind", checkpoint=1, lesson="The new one was right.")
        assert model.sh("cat file") == "new\n"


def test_as_with_cp_a_directory_keeps_its_other_files_and_takes_a_file_by_its_name(workspace):
    write(workspace, {"src/a": "old", "top": "top"})
    with modelled(workspace) as model:
        model.sh("echo -n new | tee src/{a,b}")
        assert "It replaced: src/a\n1 path(s) there that the checkpoint lacks" in copy(model, "src/", "src/")
        assert copy(model, "src", "fresh/").endswith("to fresh/src.")
        assert copy(model, "top", "src").endswith("to src/top.")
        assert copy(model, "top", "fresh/").endswith("to fresh/top.")
        refusal = model.is_refused("read_checkpoint", checkpoint=0, path="src", copy_to="top")
        assert "top is a file now, but src is a directory" in refusal
    copies = {"src/a": "old", "fresh/src/a": "old", "src/top": "top", "fresh/top": "top"}
    assert texts(workspace) == copies | {"src/b": "new", "top": "top"}


def test_a_repository_that_is_there_keeps_its_history_and_a_lost_one_comes_back(workspace):
    repository(workspace)
    lost = repository(workspace / "sub")
    with modelled(workspace) as model:
        model.sh("rm -rf sub")
        latest = commit(workspace, {"first": "2"})
        copy(model, ".", "./")
    assert texts(workspace) == {"first": "1", "sub/first": "1"}
    assert (git(workspace, "rev-parse", "HEAD"), git(workspace / "sub", "rev-parse", "HEAD")) == (latest, lost)


def test_nothing_is_written_outside_through_a_link_or_over_what_is_excluded(workspace, tmp_path):
    write(tmp_path, {"outside/file": "theirs"})
    write(workspace, {"file": "mine", "dir/notes": "mine", "logs/notes": "kept", ".env": "kept", "state/x": "kept"})
    (workspace / "out").symlink_to(tmp_path / "outside")
    (workspace / "link").symlink_to(tmp_path / "outside/file")
    with modelled(workspace, exclude=[".env", "*.log", "/logs/notes"], protected=[workspace / "state"]) as model:
        for to in ("../outside/file", f"{tmp_path}/new", "out/file", ".env", "new.log", "state/x", "state/y"):
            model.is_refused("read_checkpoint", checkpoint=0, path="file", copy_to=to)
        copy(model, "dir", "logs")
        copy(model, "file", "link")
    assert texts(tmp_path / "outside") == {"file": "theirs"} and not (tmp_path / "new").exists()
    assert texts(workspace) == dict.fromkeys(["file", "dir/notes", "link"], "mine") | dict.fromkeys(
        ["logs/notes", ".env", "state/x"], "kept"
    )


def test_a_copy_replaces_nothing_that_no_checkpoint_has(workspace):
    write(workspace, {"file": "old"})
    with modelled(workspace) as model:
        model.sh("echo -n unsaved > file")
        text, failed = model.in_same_step("read_checkpoint", checkpoint=0, path="file", copy_to="file")
        assert failed and "that would be lost" in text and texts(workspace) == {"file": "unsaved"}
        copy(model, "file", "file")
        assert texts(workspace) == {"file": "old"}
        assert model.gets("read_checkpoint", checkpoint=1, path="file") == "unsaved"


def test_a_copy_of_a_hard_link_is_a_file_of_its_own(workspace):
    write(workspace, {"one": "old", "target": "shared"})
    (workspace / "two").hardlink_to(workspace / "one")
    (workspace / "twin").hardlink_to(workspace / "target")
    with modelled(workspace) as model:
        copy(model, "one", "target")
        model.sh("echo -n ' and more' >> target")
    assert texts(workspace) == {"one": "old", "two": "old", "target": "old and more", "twin": "shared"}


def test_a_database_is_copied_with_the_rows_in_its_log(workspace):
    with closing(sqlite3.connect(workspace / "app.db")) as db:
        db.executescript("pragma journal_mode=wal; create table t(x); insert into t values ('only in the log')")
        with modelled(workspace) as model:
            model.sh("true")
            db.executescript("delete from t")
            copy(model, "app.db", "old.db")
            assert "in use" in model.is_refused("read_checkpoint", checkpoint=0, path="app.db", copy_to="app.db")
        assert db.execute("select * from t").fetchall() == []
    with closing(sqlite3.connect(workspace / "old.db")) as db:
        assert db.execute("select * from t").fetchall() == [("only in the log",)]
