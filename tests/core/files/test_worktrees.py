"""A rewind of one git worktree restores its own HEAD, index and branch, and spares the others."""

import shutil

import pytest

from agentrewind import RewindError, Run
from tests.core.files.support import Agent, commit, git, identities, repository, texts, write
from tests.oracle import listing


@pytest.fixture(params=["main", "linked", "bare"])
def other(request, workspace, tmp_path):
    """Another worktree, on `theirs`. The workspace is on `main`, as the main worktree or a linked one."""
    path = tmp_path / "other"
    if request.param == "main":
        repository(workspace)
        git(workspace, "worktree", "add", "-b", "theirs", path)
    elif request.param == "linked":
        repository(path)
        git(path, "switch", "-c", "theirs")
        git(path, "worktree", "add", workspace, "main")
    else:
        repository(tmp_path / "origin")
        git(tmp_path, "clone", "--bare", "origin", "bare.git")
        git(tmp_path / "bare.git", "worktree", "add", workspace, "main")
        git(tmp_path / "bare.git", "worktree", "add", "-b", "theirs", path)
    return path


def position(worktree):
    head = git(worktree, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    return head, git(worktree, "ls-files", "--stage"), texts(worktree)


def branches(worktree):
    return git(worktree, "branch", "--format=%(refname:short)").split()


def test_own_commit_goes_and_the_others_stays(other, run, workspace):
    write(workspace, {"staged": "1"})
    git(workspace, "add", "staged")
    before, start = position(workspace), run.checkpoint()
    abandoned = commit(workspace, {"mine": "1"})
    commit(other, {"theirs": "1"})
    git(other, "branch", "spare")
    after, theirs = position(workspace), position(other)
    run.rewind(start.id)
    assert (position(workspace), position(other)) == (before, theirs)
    assert branches(other) == ["main", "spare", "theirs"]
    git(other, "cat-file", "-e", f"{abandoned}:mine")
    git(other, "fsck", "--full")
    run.undo()
    assert (position(workspace), position(other)) == (after, theirs)


@pytest.mark.parametrize("packed_before", [False, True])
def test_refs_and_objects_packed_since(other, workspace, packed_before):
    if packed_before:
        git(other, "gc")
    with Run.open("test", workspace) as run:
        before, start = position(workspace), run.checkpoint()
        commit(workspace, {"mine": "1"})
        commit(other, {"theirs": "1"})
        git(other, "gc")
        theirs = position(other)
        run.rewind(start.id)
    assert (position(workspace), position(other)) == (before, theirs)
    git(other, "fsck", "--full")


def test_branch_made_and_checked_out_since_goes(other, workspace):
    with Run.open("test", workspace) as run:
        before, start = position(workspace), run.checkpoint()
        git(workspace, "switch", "-c", "topic/idea")
        commit(workspace, {"mine": "1"})
        git(workspace, "branch", "-D", "main")
        run.rewind(start.id)
    assert position(workspace) == before
    assert branches(workspace) == ["main", "theirs"]


def test_branch_that_the_other_has_taken_over_is_left_to_it(other, workspace):
    with Run.open("test", workspace) as run:
        first, start = git(workspace, "rev-parse", "HEAD"), run.checkpoint()
        git(workspace, "switch", "--detach")
        git(other, "switch", "main")
        commit(other, {"theirs": "1"})
        theirs = position(other)
        assert "HEAD is detached" in run.rewind(start.id).memory
    assert position(workspace)[0].split() == [first, "HEAD"]
    assert position(other) == theirs


def test_branch_shared_by_force_stays_checked_out_if_it_has_not_moved(other, workspace):
    git(other, "switch", "--ignore-other-worktrees", "main")
    with Run.open("test", workspace) as run:
        before, start = position(workspace), run.checkpoint()
        write(workspace, {"staged": "1"})
        git(workspace, "add", "staged")
        run.rewind(start.id)
    assert position(workspace) == before


def test_keeping_git_keeps_the_branch(other, workspace):
    with Run.open("test", workspace) as run:
        start = run.checkpoint()
        latest = commit(workspace, {"mine": "1"})
        run.rewind(start.id, keep=[".git"])
    assert git(workspace, "rev-parse", "HEAD") == latest
    assert not (workspace / "mine").exists()


def test_someone_elses_commit_survives_the_models_rewind(other, workspace):
    with Agent(workspace) as agent:
        start = agent.checkpoint()
        commit(workspace, {"by-person": "1"})
        theirs = position(workspace)
        with agent.acting():
            commit(workspace, {"by-agent": "1"})
        agent.rewind(start)
    assert position(workspace) == theirs


def test_checkpoint_writes_nothing_into_the_repository(other, workspace):
    common = workspace / git(workspace, "rev-parse", "--git-common-dir")
    before = identities(common)
    with Run.open("test", workspace) as run:
        run.checkpoint()
    assert identities(common) == before


def test_worktree_added_since_keeps_working(run, workspace, tmp_path):
    repository(workspace)
    before, start = position(workspace), run.checkpoint()
    commit(workspace, {"mine": "1"})
    git(workspace, "worktree", "add", "-b", "theirs", tmp_path / "other")
    theirs = position(tmp_path / "other")
    run.rewind(start.id)
    assert (position(workspace), position(tmp_path / "other")) == (before, theirs)
    git(workspace, "fsck", "--full")


def test_repository_made_since_stays_if_a_worktree_needs_it(run, workspace, tmp_path):
    start = run.checkpoint()
    first = repository(workspace)
    git(workspace, "worktree", "add", "-b", "theirs", tmp_path / "other")
    assert "another worktree depends on it" in run.rewind(start.id).memory
    assert git(tmp_path / "other", "rev-parse", "HEAD") == first


def test_worktree_of_a_submodule_is_spared(run, workspace, tmp_path):
    repository(tmp_path / "library")
    repository(workspace)
    git(workspace, "submodule", "add", tmp_path / "library", "library")
    git(workspace / "library", "worktree", "add", "-b", "theirs", tmp_path / "other")
    start = run.checkpoint()
    theirs = commit(tmp_path / "other", {"theirs": "1"})
    run.rewind(start.id)
    assert git(tmp_path / "other", "rev-parse", "HEAD") == theirs
    git(tmp_path / "other", "fsck", "--full")


def test_bare_repository_in_the_workspace_spares_its_worktree(run, workspace, tmp_path):
    repository(tmp_path / "origin")
    git(workspace, "clone", "--bare", tmp_path / "origin", "bare")
    git(workspace / "bare", "worktree", "add", tmp_path / "other", "main")
    start = run.checkpoint()
    theirs = commit(tmp_path / "other", {"theirs": "1"})
    run.rewind(start.id)
    assert git(workspace / "bare", "rev-parse", "HEAD") == theirs
    git(tmp_path / "other", "fsck", "--full")


def test_worktree_inside_the_workspace_is_rewound_with_it(run, workspace):
    repository(workspace)
    git(workspace, "worktree", "add", "-b", "inner", "inner")
    before, start = listing(workspace), run.checkpoint()
    commit(workspace / "inner", {"file": "1"})
    run.rewind(start.id)
    assert listing(workspace) == before


@pytest.mark.parametrize("other", ["linked"], indirect=True)
def test_removed_linked_worktree_comes_back_after_reopening(other, workspace):
    with Run.open("test", workspace) as run:
        before, start = position(workspace), run.checkpoint()
    git(other, "worktree", "remove", workspace)
    git(other, "branch", "-D", "main")
    with Run.open("test", workspace) as run:
        run.rewind(start.id)
    assert position(workspace) == before


@pytest.mark.parametrize("other", ["linked"], indirect=True)
def test_deleted_repository_is_reported_and_the_files_still_go_back(other, run, workspace):
    start = run.checkpoint()
    write(workspace, {"first": "edited"})
    shutil.rmtree(other)
    assert "belonged to is gone" in run.rewind(start.id).memory
    assert texts(workspace) == {"first": "1"}
    assert not other.exists()


@pytest.mark.parametrize("other", ["linked"], indirect=True)
def test_copy_of_a_linked_worktree_does_not_rewind_the_original(other, workspace, tmp_path):
    shutil.copytree(workspace, tmp_path / "copy")
    with Run.open("test", tmp_path / "copy") as run:
        start = run.checkpoint()
        latest = commit(workspace, {"mine": "1"})
        run.rewind(start.id)
    assert git(workspace, "rev-parse", "HEAD") == latest


@pytest.mark.parametrize("other", ["main", "linked"], indirect=True)
def test_shared_reftable_is_refused_unless_git_is_kept(other, workspace):
    # Made by hand, as git before 2.45 has no reftables.
    common = workspace / git(workspace, "rev-parse", "--git-common-dir")
    write(common, {"reftable/tables.list": "first.ref"})
    with Run.open("test", workspace) as run:
        start = run.checkpoint()
        write(common, {"reftable/tables.list": "second.ref"})
        write(workspace, {"first": "edited"})
        with pytest.raises(RewindError, match="reftable"):
            run.rewind(start.id)
        run.rewind(start.id, keep=[".git"])
    assert texts(workspace) == {"first": "1"}


@pytest.mark.parametrize("other", ["linked"], indirect=True)
def test_workspace_that_became_another_worktree(other, run, workspace, tmp_path):
    run.checkpoint()
    git(other, "worktree", "remove", workspace)
    git(other, "worktree", "add", tmp_path / "second", "main")
    git(other, "worktree", "move", tmp_path / "second", workspace)
    before, start = position(workspace), run.checkpoint()
    commit(workspace, {"mine": "1"})
    run.rewind(start.id)
    assert position(workspace) == before
