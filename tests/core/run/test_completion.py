"""People and programs go on between a rewind's crash and its completion."""

import os
import shutil
import signal

import pytest

from agentrewind._run import intents
from agentrewind._sandbox.guest.write import TEMPORARY, Writer
from tests.core.files.engine import in_this_process
from tests.core.files.support import Agent, commit, git, linux_only, repository, texts, write
from tests.core.files.test_live_writers import IDLE, database, python, sql, stranger
from tests.core.run.faults import Kill, in_child


def kill_rewind(workspace, after=None):
    """Just after it has put its first file in place, or the one with that name."""
    rename = os.rename

    def rename_and_die(source, target, **options):
        rename(source, target, **options)
        if after in (None, os.path.basename(os.fsdecode(target))):
            os.kill(os.getpid(), signal.SIGKILL)

    kill_rewind_in(workspace, os, "rename", rename_and_die)


def kill_rewind_before(workspace, is_it):
    """With the new content of a file that `is_it` picks by name still in a temporary file."""
    rename = os.rename

    def die_or_rename(source, target, **options):
        if os.fsencode(source) == TEMPORARY and is_it(os.fsdecode(target)):
            os.kill(os.getpid(), signal.SIGKILL)
        rename(source, target, **options)

    kill_rewind_in(workspace, os, "rename", die_or_rename)


def kill_rewind_in(workspace, owner, name, replacement):
    def child():
        in_this_process()
        setattr(owner, name, replacement)
        Agent(workspace).rewind(0)

    in_child(Kill(0), child)


def temporary_files(workspace):
    return list(workspace.rglob(os.fsdecode(TEMPORARY)))


def complete(agent):
    intents.complete_interrupted(agent.live)
    return agent.live.history.rewinds[-1].facts


def abandoned_work(workspace, also=lambda: None):
    write(workspace, {"a": "past", "b": "past", "same": "past"})
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            write(workspace, {"a": "present", "b": "present"})
            also()


def test_what_is_saved_meanwhile_is_listed_and_comes_back_with_undo(workspace):
    abandoned_work(workspace)
    kill_rewind(workspace)
    assert texts(workspace) == {"a": "past", "b": "present", "same": "past"}
    write(workspace, {"same": "later", "new/file": "later"})
    with Agent(workspace) as agent:
        facts = complete(agent)
        assert (facts.reverted.first, facts.removed.first) == (("a", "b", "same"), ("new/file",))
        assert texts(workspace) == {"a": "past", "b": "past", "same": "past"}
        agent.undo()
    assert texts(workspace) == {"a": "present", "b": "present", "same": "later", "new/file": "later"}


@linux_only
def test_a_database_that_has_been_opened_meanwhile_is_named_as_left(workspace, tmp_path):
    path = database(workspace, "delete")
    abandoned_work(workspace, lambda: sql(path, "insert into t values ('new')"))
    kill_rewind(workspace)
    with stranger(python(IDLE, tmp_path / "ready"), workspace), Agent(workspace) as agent:
        facts = complete(agent)
    assert facts.reverted.first == ("a", "b") and facts.in_use.first[0].startswith("app.db (in use by")
    assert sql(path, "select x from t") == ["old", "new"]


@linux_only
def test_one_that_has_been_closed_meanwhile_is_named_as_put_back(workspace, tmp_path):
    path = database(workspace, "delete")
    abandoned_work(workspace, lambda: sql(path, "insert into t values ('new')"))
    with stranger(python(IDLE, tmp_path / "ready"), workspace):
        kill_rewind(workspace)
    with Agent(workspace) as agent:
        facts = complete(agent)
    assert (facts.reverted.first, facts.in_use) == (("a", "app.db", "b"), None)
    assert sql(path, "select x from t") == ["old"]


def test_an_undo_in_place_of_the_completion_keeps_what_was_saved_meanwhile(workspace):
    abandoned_work(workspace)
    kill_rewind(workspace)
    write(workspace, {"same": "later"})
    with Agent(workspace) as agent:
        agent.undo()
    assert texts(workspace) == {"a": "present", "b": "present", "same": "later"}


@pytest.mark.parametrize("layout", ["own", "nested", "linked", "submodule", "packed", "new"])
@pytest.mark.parametrize("switch", [[], ["-c", "other"], ["--detach"]], ids=" ".join)
def test_a_commit_that_is_made_meanwhile_comes_back_with_undo(workspace, tmp_path, layout, switch):
    top = workspace / "nested" if layout in ("nested", "submodule") else workspace
    if layout != "new":
        repository(tmp_path / "main" if layout in ("linked", "submodule") else top)
    if layout == "linked":
        git(tmp_path / "main", "worktree", "add", "-b", "work", workspace)
    if layout == "submodule":
        repository(workspace)
        git(workspace, "submodule", "add", tmp_path / "main", "nested")
    abandoned_work(workspace)
    kill_rewind(workspace)
    if layout == "new":
        repository(top)
    if switch:
        git(top, "switch", *switch)
    theirs = commit(top, {"later": "1"})
    if layout == "packed":
        git(top, "gc")
    with Agent(workspace) as agent:
        facts = complete(agent)
        assert any(name.endswith(".git") for each in (facts.reverted, facts.removed) if each for name in each.first)
        agent.undo()
    assert git(top, "rev-parse", "HEAD") == theirs
    assert git(top, "diff", "--cached") == ""
    git(top, "fsck", "--full")


@pytest.mark.parametrize("meanwhile", [["reset"], ["commit", "--allow-empty", "-m", "later"]], ids=" ".join)
def test_so_do_the_refs_that_were_already_taken_back(workspace, meanwhile):
    def use_git():
        commit(workspace, {"a": "committed"})
        git(workspace, "branch", "feature")
        write(workspace, {"first": "stashed"})
        git(workspace, "stash")

    repository(workspace)
    abandoned_work(workspace, use_git)
    before = git(workspace, "rev-parse", "HEAD", "feature", "stash").split()
    kill_rewind(workspace, after="a")
    git(workspace, *meanwhile)
    head = git(workspace, "rev-parse", "HEAD") if "commit" in meanwhile else before[0]
    with Agent(workspace) as agent:
        complete(agent)
        agent.undo()
    assert git(workspace, "rev-parse", "HEAD", "feature", "stash").split() == [head, *before[1:]]
    assert before[0] in git(workspace, "reflog", "--format=%H")
    git(workspace, "fsck", "--full")


def test_a_stash_that_is_made_meanwhile_joins_the_earlier_one(workspace):
    def stash(text):
        write(workspace, {"first": text})
        git(workspace, "stash", "-m", text)

    repository(workspace)
    abandoned_work(workspace, lambda: stash("early"))
    kill_rewind(workspace, after="a")
    stash("late")
    with Agent(workspace) as agent:
        agent.undo()
    assert [git(workspace, "show", f"stash@{{{number}}}:first") for number in (0, 1)] == ["late", "early"]


def test_a_stash_that_is_dropped_meanwhile_comes_back_below_the_one_that_is_left(workspace):
    def stash_two():
        for text in ("kept", "dropped"):
            write(workspace, {"first": text})
            git(workspace, "stash", "-m", text)

    repository(workspace)
    abandoned_work(workspace, stash_two)
    kill_rewind_in(workspace, Writer, "perform", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    git(workspace, "stash", "drop")
    with Agent(workspace) as agent:
        agent.undo()
    shown = [git(workspace, "show", f"{name}:first") for name in ("stash", "stash@{0}", "stash@{1}")]
    assert shown == ["kept", "kept", "dropped"]
    assert git(workspace, "stash", "list", "--format=%H").split()[0] == git(workspace, "rev-parse", "stash")


@pytest.mark.parametrize("written", ["ref", "object"])
def test_a_temporary_file_is_no_part_of_what_comes_back(workspace, written):
    def use_git():
        commit(workspace, {"a": "committed"})
        if written == "object":
            git(workspace, "gc")

    repository(workspace)
    # The branch's log has the same name as its ref.
    git(workspace, "config", "core.logAllRefUpdates", "false")
    shutil.rmtree(workspace / ".git/logs")
    abandoned_work(workspace, use_git)
    head = git(workspace, "rev-parse", "HEAD")
    kill_rewind_before(workspace, lambda name: name == "main" if written == "ref" else len(name) == 38)
    if written == "object":
        git(workspace, "tag", "theirs", git(workspace, "hash-object", "-w", "same"))
    assert temporary_files(workspace)
    with Agent(workspace) as agent:
        agent.undo()
        assert git(workspace, "rev-parse", "HEAD") == head and not temporary_files(workspace)
        git(workspace, "fsck", "--full")
        for partial in [each for each in agent.live.history.checkpoints if each.kind == "partial"]:
            agent.rewind(partial.id, by="direct")
            assert not temporary_files(workspace)


def test_a_shallow_fetch_that_is_made_meanwhile_comes_back_whole(workspace, tmp_path):
    repository(origin := tmp_path / "origin")
    commit(origin, {"more": "1"})
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), workspace)
    abandoned_work(workspace)
    kill_rewind(workspace)
    latest = [commit(origin, {"more": text}) for text in "23"][-1]
    git(workspace, "fetch", "--depth=1")
    with Agent(workspace) as agent:
        agent.undo()
    assert git(workspace, "log", "--format=%H", "origin/main") == latest
    git(workspace, "fsck", "--full")


@pytest.mark.parametrize("objects", ["packed", "loose"])
def test_history_that_the_agent_fetched_comes_back(workspace, tmp_path, objects):
    repository(origin := tmp_path / "origin")
    for text in "123":
        commit(origin, {"more": text})
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), workspace)
    if objects == "loose":
        commit(origin, {"more": "4"})
        git(workspace, "fetch", "--depth=1")
    abandoned_work(workspace, lambda: git(workspace, "fetch", "--unshallow"))
    kill_rewind(workspace, after="a")
    git(workspace, "tag", "theirs")
    with Agent(workspace) as agent:
        agent.undo()
    assert git(workspace, "log", "--format=%H", "origin/main") == git(origin, "log", "--format=%H")
    git(workspace, "fsck", "--full")


@pytest.mark.parametrize("stays_packed", [False, True])
def test_a_later_ref_to_a_shallow_commit_that_the_agent_pruned(workspace, tmp_path, stays_packed):
    def start_again():
        shutil.rmtree(workspace / ".git")
        repository(workspace)

    def move_on():
        commit(origin, {"more": "2"})
        for command in ("fetch --depth=1", "reset --hard origin/main", "reflog expire --expire=now --all"):
            git(workspace, *command.split())
        (workspace / ".git/ORIG_HEAD").unlink()
        git(workspace, "prune")

    repository(origin := tmp_path / "origin")
    cut = commit(origin, {"more": "1"})
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), workspace)
    abandoned_work(workspace, move_on if stays_packed else start_again)
    kill_rewind(workspace, after="a")
    git(workspace, "tag", "theirs")
    with Agent(workspace) as agent:
        agent.undo()
    assert git(workspace, "log", "--format=%H", "theirs") == cut
    git(workspace, "fsck", "--full")


@pytest.mark.parametrize("added", ["before", "meanwhile"])
@pytest.mark.parametrize("head", ["--detach", "-bother"])
def test_a_commit_in_a_worktree_inside_the_workspace_comes_back(workspace, added, head):
    repository(workspace)
    if added == "before":
        git(workspace, "worktree", "add", head, "inner")
    abandoned_work(workspace)
    kill_rewind(workspace)
    if added == "meanwhile":
        git(workspace, "worktree", "add", head, "inner")
    theirs = commit(workspace / "inner", {"later": "1"})
    with Agent(workspace) as agent:
        agent.undo()
    assert git(workspace / "inner", "rev-parse", "HEAD") == theirs
    assert git(workspace / "inner", "status", "--porcelain") == ""
    git(workspace, "fsck", "--full")


@pytest.mark.parametrize(("top", "deleted"), [(".", ".git"), ("Nested", "Nested")])
@pytest.mark.parametrize("commits", [False, True])
def test_a_repository_that_the_agent_deleted_stays_only_for_a_later_commit(workspace, top, deleted, commits):
    repository(workspace / top)
    abandoned_work(workspace, lambda: shutil.rmtree(workspace / deleted))
    kill_rewind(workspace, after="a")
    git(workspace / top, *(["commit", "--allow-empty", "-m", "later"] if commits else ["status"]))
    with Agent(workspace) as agent:
        agent.undo()
    assert (workspace / deleted).exists() == commits
    if commits:
        assert git(workspace / top, "log", "-1", "--format=%s") == "later"
        git(workspace / top, "fsck", "--full")
