"""A person's `restore`."""

import json
import sqlite3
from contextlib import closing

import pytest

from agentrewind import RewindError, Run
from agentrewind._run import rewind
from tests.boxes import LocalBox
from tests.command import agentrewind, in_process
from tests.core.files.support import commit, git, identities, repository, texts, write
from tests.core.past.support import modelled, steps
from tests.core.run.faults import Kill, in_child, sweep
from tests.oracle import listing


def test_only_the_named_paths_go_back_and_undo_returns_them(workspace):
    write(workspace, {"a": "old", "dir/x": "old", "dir/gone": "old", "other": "old"})
    with Run.open("run", workspace) as run:
        run.checkpoint(["old talk"])
        then = listing(workspace / "dir")
        LocalBox(workspace).sh("echo -n new | tee a dir/x dir/added other made; rm dir/gone")
        run.checkpoint(["new talk"])
        write(workspace, {"a": "never saved"})
        before, other = listing(workspace), identities(workspace)["other"]
        restored = run.restore(0, "a", "dir", "made")
        assert texts(workspace) == {"a": "old", "dir/x": "old", "dir/gone": "old", "other": "new"}
        assert listing(workspace / "dir") == then and identities(workspace)["other"] == other
        assert "Files put back: a, dir/gone, dir/x\nFiles removed: made, dir/added" in restored.memory
        assert run.cat(restored.saved, "a") == b"never saved"
        run.undo()
        assert listing(workspace) == before
        run.undo()
        assert texts(workspace) == {"a": "old", "dir/x": "old", "dir/gone": "old", "other": "new"}


def test_undoing_a_restore_leaves_later_work_on_other_files(box):
    with Run.open("run", box.workspace) as run:
        steps(run, box, "echo one > a", "echo two > a")
        run.restore(1, ["a"])
        assert box.sh("cat a") == "one"
        box.sh("echo later > b")
        run.undo()
    assert box.sh("cat a b") == "two\nlater"


def test_the_shell_and_its_processes_are_left_alone(workspace):
    write(workspace, {"sub/a": "old"})
    with Run.open("run", workspace) as run:
        run.checkpoint()
        run.shell("cd sub; export MOOD=new; echo new > a; sleep 600 & JOB=$!")
        run.checkpoint()
        run.restore(0, "sub")
        assert run.shell("kill -0 $JOB && echo $MOOD $(cat a)").output == "new old\n"


def test_a_wrong_path_changes_nothing_even_beside_a_right_one(workspace):
    write(workspace, {"a": "old", "x.log": "old"})
    with Run.open("run", workspace, config={"exclude": ["*.log"]}) as run:
        steps(run, LocalBox(workspace), "echo new | tee a x.log; ln -s . link")
        before = identities(workspace)
        for path, reason in (
            ("typo", "There is no typo at checkpoint 0, and none now"),
            ("../a", "outside the workspace"),
            ("x.log", "excluded or protected"),
            ("link/a", "not followed"),
            ("", "is not a path"),
        ):
            with pytest.raises(RewindError, match=reason):
                run.restore(0, "a", path)
        with pytest.raises(RewindError, match="Name from 1 to"):
            run.restore(0, [])
        assert identities(workspace) == before and len(run.checkpoints()) == 2


def test_a_path_is_a_name_and_no_pattern(workspace):
    write(workspace, dict.fromkeys(["[id].tsx", "i.tsx", "*", "!x", "#y"], "old"))
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), 'for f in *; do echo -n new > "$f"; done')
        run.restore(0, "[id].tsx", "*", "!x", "#y")
    assert [name for name, text in texts(workspace).items() if text == "new"] == ["i.tsx"]


def test_restoring_a_directory_spares_the_history_in_it_unless_that_is_named(workspace):
    first = repository(workspace)
    with Run.open("run", workspace) as run:
        run.checkpoint()
        second = commit(workspace, {"first": "2", "more": "x"})
        run.restore(0, ".")
        assert texts(workspace) == {"first": "1"} and git(workspace, "rev-parse", "HEAD") == second
        assert git(workspace, "status", "--short").split() == ["M", "first", "D", "more"]
        run.restore(0, ".git")
        assert git(workspace, "rev-parse", "HEAD") == first and not git(workspace, "status", "--short")


def test_a_database_goes_back_with_its_log_but_not_from_under_a_program(workspace):
    with Run.open("run", workspace) as run:
        with closing(sqlite3.connect(workspace / "app.db")) as db:
            db.executescript("pragma journal_mode=wal; create table t(x); insert into t values ('then')")
            run.checkpoint()
            db.executescript("update t set x = 'now'")
            assert "Not put back, as another program is using them: app.db" in run.restore(0, "app.db").memory
            assert db.execute("select * from t").fetchall() == [("now",)]
        run.restore(0, "app.db")
    with closing(sqlite3.connect(workspace / "app.db")) as db:
        assert db.execute("select * from t").fetchall() == [("then",)]


def test_the_command_previews_restores_and_undoes(workspace):
    write(workspace, {"sub/a": "old", "b": "old"})
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), "echo -n new | tee sub/a sub/c b")
    after = texts(workspace)
    preview = agentrewind("restore", "run", 0, ".", "--dry-run", cwd=workspace / "sub").stdout
    assert "would change 2 path(s)" in preview and texts(workspace) == after
    done = json.loads(agentrewind("restore", "run", 0, ".", "--json", cwd=workspace / "sub").stdout)
    assert done == {"queued": False, "checkpoint": 0, "saved": 2, "restored": 1, "removed": 1, "in_use": 0}
    assert texts(workspace) == {"sub/a": "old", "b": "new"}
    agentrewind("undo", "run")
    assert texts(workspace) == after


def test_a_live_agent_is_told_once_and_keeps_its_conversation(workspace):
    write(workspace, {"a": "old"})
    with modelled(workspace) as model:
        model.sh("echo -n new | tee a b")
        assert "at its next step" in in_process("restore", "run", 0, "a")
        talk = list(model.harness.messages)
        told = model.next_sees()
        assert texts(workspace) == {"a": "old", "b": "new"}
        assert model.harness.messages[:-1] == talk
        assert "checkpoint 0" in told and "Files put back: a" in told
        model.sh("true", "true")
        assert [each.text for each in model.harness.messages if each.role == "note"] == [told]
        with pytest.raises(RewindError, match="There is no typo"):
            in_process("restore", "run", 0, "typo")


def test_an_idle_agent_is_told_when_it_resumes_and_of_the_undo_too(workspace):
    write(workspace, {"a": "old"})
    with modelled(workspace) as model:
        model.sh("echo -n new > a")
        model.turn.before_model()
        harness, harness.token = model.harness, model.turn.token
    for command, text in ((["restore", "run", 0, "a"], "old"), (["undo", "run"], "new")):
        assert "will be told when it resumes" in in_process(*command)
        harness.say("Go on.")
        talk = list(harness.messages)
        with harness.open("run", workspace) as model.turn:
            assert model.next_sees().endswith("Files put back: a")
            harness.token = model.turn.token
        assert harness.messages[:-1] == talk and texts(workspace) == {"a": text}


def test_the_models_rewind_keeps_what_a_person_restored(workspace):
    with modelled(workspace) as model:
        model.sh("echo -n good > a", "echo -n bad > a", "touch junk")
        in_process("restore", "run", 1, "a")
        model.gets("rewind", checkpoint=2, lesson="No junk.")
        assert "Changed by someone else since that checkpoint, and kept: a" in "\n".join(
            [model.next_sees(), model.harness.messages[-2].text]
        )
    assert texts(workspace) == {"a": "good"}


@pytest.mark.parametrize("added", [{}, {"new/mine": "mine"}], ids=["alone", "beside their own file"])
def test_a_restore_that_was_undone_does_not_make_the_agents_work_the_persons(workspace, added):
    good = {"a": "good", "lost/x": "good", "kept/gone": "good"}
    write(workspace, good)
    with modelled(workspace) as model:
        model.sh("echo broken > a; rm -r lost kept/gone; mkdir new; touch new/junk")
        in_process("restore", "run", 0, ".")
        model.sh("true")
        in_process("undo", "run")
        assert "undid their last restore" in model.next_sees()
        with model.turn.waiting():
            write(workspace, added)
        model.gets("rewind", checkpoint=0, lesson="No.")
        assert ("someone else" in model.next_sees()) == bool(added)
    assert texts(workspace) == good | added


def test_a_restore_stays_in_a_rewind_to_the_attempt_where_the_person_lost_the_file(workspace):
    write(workspace, {"data": "precious"})
    with modelled(workspace) as model:
        model.sh("true")
        with model.turn.waiting():
            (workspace / "data").unlink()
        model.sh("touch a", "touch b")
        model.gets("rewind", checkpoint=0, lesson="No.")
        model.sh("true")
        in_process("restore", "run", 0, "data")
        model.sh("true")
        model.gets("rewind", checkpoint=2, lesson="The first was better.")
        model.turn.before_model()
    assert texts(workspace) == {"data": "precious", "a": ""}


def test_going_back_to_an_attempt_keeps_what_the_agent_built_there_on_a_persons_edit(workspace):
    with modelled(workspace) as model:
        model.sh("true")
        with model.turn.waiting():
            write(workspace, {"file": "person"})
        model.sh("echo -n ' and agent' >> file", "true")
        for target, text in ((0, "person"), (3, "person and agent")):
            model.gets("rewind", checkpoint=target, lesson="That one.")
            model.sh("true")
            assert texts(workspace) == {"file": text}


def test_a_persons_newest_edit_stays_as_the_model_goes_between_attempts(workspace):
    def edit(text):
        model.sh("true")
        with model.turn.waiting():
            write(workspace, {"file": text})
        model.sh("true", "true")
        return model.turn._run.history.head

    with modelled(workspace) as model:
        first = edit("old")
        in_process("rewind", "run", 0)
        for target in (first, edit("newest")):
            model.gets("rewind", checkpoint=target, lesson="That one.")
            model.sh("true")
            assert texts(workspace) == {"file": "newest"}


def test_an_undo_that_a_killed_agent_left_queued_is_not_aimed_at_a_later_restore(workspace, monkeypatch):
    with monkeypatch.context() as patch, modelled(workspace) as model:
        model.sh("touch abandoned")
        model.gets("rewind", checkpoint=0, lesson="No.")
        model.sh("touch later")
        in_process("undo", "run")
        patch.setattr("agentrewind._turn.turn._apply_queued", lambda *_: None)
    in_process("restore", "run", 0, "later")
    with model.harness.open("run", workspace) as turn:
        turn.before_model()
    assert texts(workspace) == {"abandoned": ""}


def test_a_file_that_a_person_committed_stays_theirs_when_they_edit_it_back(workspace):
    repository(workspace)
    with modelled(workspace) as model:
        model.sh("echo -n agent > new")
        with model.turn.waiting():
            commit(workspace, {"new": "mine"})
        model.sh("true")
        with model.turn.waiting():
            write(workspace, {"new": "agent"})
        model.gets("rewind", checkpoint=0, lesson="No.")
        model.turn.before_model()
    assert texts(workspace) == {"first": "1", "new": "agent"}


def test_an_undo_that_comes_while_a_queued_rewind_is_under_way_undoes_that_one(workspace, monkeypatch):
    def execute(run, request):
        monkeypatch.setattr(rewind, "_execute", real)
        in_process("undo", "run")
        return real(run, request)

    with modelled(workspace) as model:
        model.sh("touch abandoned")
        model.gets("rewind", checkpoint=0, lesson="No.")
        model.sh("echo -n work > a")
        in_process("rewind", "run", 0)
        real = rewind._execute
        monkeypatch.setattr(rewind, "_execute", execute)
        model.turn.before_model()
        model.sh("true")
        model.turn.before_model()
    assert texts(workspace) == {"a": "work"}


def test_undo_withdraws_what_is_still_queued_and_leaves_the_last_rewind(workspace):
    with modelled(workspace) as model:
        model.sh("touch abandoned")
        model.gets("rewind", checkpoint=0, lesson="No.")
        model.sh("echo -n work > a")
        for request in (["restore", "run", 0, "a"], ["rewind", "run", 0]):
            in_process(*request)
            assert "Would withdraw" in in_process("undo", "run", "--dry-run")
            assert "Withdrew" in in_process("undo", "run")
        model.turn.before_model()
    assert texts(workspace) == {"a": "work"}


def test_a_file_is_not_restored_over_a_repository_that_was_not_named(workspace):
    write(workspace, {"sub": "a file"})
    with Run.open("run", workspace) as run:
        steps(run, LocalBox(workspace), "rm sub; git init -q sub; touch sub/x")
        with pytest.raises(RewindError, match=r"name sub/\.git too"):
            run.restore(0, "sub")
        assert texts(workspace) == {"sub/x": ""}
        run.restore(0, "sub", "sub/.git")
        assert texts(workspace) == {"sub": "a file"}
        run.undo()
        assert (workspace / "sub/.git/HEAD").exists()


def test_a_restore_that_is_killed_happens_whole_or_not_at_all(tmp_path):
    old, new = {"a": "old", "dir/b": "old", "other": "old"}, {"a": "new", "dir/c": "new", "other": "new"}

    def trial(fault):
        place = tmp_path / f"trial-{len(list(tmp_path.iterdir()))}"
        workspace, store = place / "workspace", place / "store"
        write(workspace, old)
        with Run.open("run", workspace, store) as run:
            run.checkpoint()
        (workspace / "dir/b").unlink()
        write(workspace, new)

        def work():
            with Run.open("run", workspace, store) as run, fault.armed():
                run.restore(0, "a", "dir")

        in_child(fault, work)
        write(workspace, {"other": "since the crash"})
        with Run.open("run", workspace, store) as run:
            if texts(workspace)["a"] == "old":
                assert texts(workspace) == old | {"other": "since the crash"}
                run.undo()
            assert texts(workspace) == new | {"other": "since the crash"}

    sweep(Kill, trial, 12)
