"""One repository, used by the agent and by a person."""

import os
import shutil
import subprocess
import sys

import pytest

from agentrewind import RewindError, Run
from tests.boxes import require
from tests.core.files.support import Agent, commit, git, identities, linux_only, repository, texts, write
from tests.core.files.test_helper import eventually


@pytest.fixture(params=["own", "packed", "sha256", "index 4", "linked", "subdirectory", "empty", "submodule"])
def layout(request, workspace, tmp_path):
    """The directory that the agent works in, where `first` is committed."""
    kind, top = request.param, tmp_path / "top"
    if kind == "subdirectory":
        repository(workspace)
        commit(workspace, {"part/first": "1"})
        return workspace / "part"
    if kind == "empty":
        # A sandbox may leave these behind, and git looks past them.
        repository(workspace)
        commit(workspace, {"part/inner/first": "1"})
        (workspace / "part/.git").mkdir()
        (workspace / "part/inner/.git").mkdir()
        return workspace / "part/inner"
    if kind == "linked":
        repository(top)
        git(top, "worktree", "add", "-b", "work", workspace)
    elif kind == "submodule":
        repository(top)
        repository(workspace)
        git(workspace, "submodule", "add", top, "part")
        return workspace / "part"
    else:
        git(workspace, "init", *["--object-format=sha256"] * (kind == "sha256"))
        commit(workspace, {"first": "1"})
    if kind == "packed":
        git(workspace, "gc")
    if kind == "index 4":
        git(workspace, "update-index", "--index-version=4")
    return workspace


def assert_sound(directory):
    git(directory, "fsck", "--full")
    commit(directory, {"next": "1"})
    git(directory, "fsck", "--full")


def staged(directory):
    return git(directory, "diff", "--cached", "--name-status", "--relative").split()


def refs(directory):
    return dict(
        line.split() for line in git(directory, "for-each-ref", "--format=%(refname) %(objectname)").split("\n")
    )


def test_their_staged_file_stays_and_the_agents_commit_goes(layout):
    first = git(layout, "rev-parse", "HEAD")
    with Agent(layout) as agent:
        agent.checkpoint()
        with agent.acting():
            abandoned = commit(layout, {"by-agent": "1", "first": "2"})
        write(layout, {"by-person": "1", "planned": "1"})
        git(layout, "add", "by-person")
        git(layout, "add", "--intent-to-add", "planned")
        with agent.acting():
            write(layout, {"staged-by-agent": "1"})
            git(layout, "add", "staged-by-agent")
        for _ in range(2):
            agent.rewind(0)
            assert (git(layout, "rev-parse", "HEAD"), staged(layout)) == (first, ["A", "by-person"])
            assert git(layout, "ls-files").split() == ["by-person", "first", "planned"]
        agent.rewind(2, by="direct")
        assert git(layout, "rev-parse", "HEAD") == abandoned
        agent.undo()
    assert_sound(layout)


def test_their_commit_stays_with_its_ancestors_and_the_agents_later_one_goes(layout):
    with Agent(layout) as agent:
        agent.checkpoint()
        with agent.acting():
            commit(layout, {"by-agent": "1"})
        theirs = commit(layout, {"by-person": "1"})
        with agent.acting():
            commit(layout, {"later": "1"})
        agent.rewind(0)
    assert (git(layout, "rev-parse", "HEAD"), staged(layout)) == (theirs, [])
    assert sorted(texts(layout).keys() - {".git"}) == ["by-person", "first"]
    assert_sound(layout)


def test_the_branch_and_the_index_go_back_in_a_direct_rewind(layout):
    first = git(layout, "rev-parse", "HEAD")
    with Run.open("test", layout) as run:
        run.checkpoint()
        latest = commit(layout, {"second": "1"})
        assert f"commit {latest[:7]} (change)" in run.rewind(0).memory
        assert (git(layout, "rev-parse", "HEAD"), git(layout, "ls-files")) == (first, "first")
        run.undo()
        run.rewind(0, keep=[".git"])
        assert git(layout, "rev-parse", "HEAD") == latest
    assert_sound(layout)


@pytest.mark.parametrize("packer", ["nobody", "agent", "person"])
def test_refs_are_merged_by_name(workspace, packer):
    first = repository(workspace)
    for name in ("deleted-by-person", "deleted-by-agent"):
        git(workspace, "branch", name)
    git(workspace, "pack-refs", "--all")
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            second = commit(workspace, {"by-agent": "1"})
            git(workspace, "branch", "-D", "deleted-by-agent")
            git(workspace, "branch", "agents")
            git(workspace, "tag", "agents")
        git(workspace, "branch", "-D", "deleted-by-person")
        git(workspace, "branch", "theirs/topic")
        if packer == "person":
            git(workspace, "gc", "--prune=now")
        with agent.acting():
            git(workspace, "branch", "-D", "theirs/topic")
            if packer == "agent":
                git(workspace, "reset", "--hard", first)
                git(workspace, "branch", "-D", "agents")
                git(workspace, "tag", "-d", "agents")
                git(workspace, "reflog", "expire", "--expire=now", "--all")
                git(workspace, "gc", "--prune=now")
        agent.rewind(0)
    expected = {"main": first, "deleted-by-agent": first, "theirs/topic": second}
    assert refs(workspace) == {f"refs/heads/{name}": value for name, value in expected.items()}
    assert_sound(workspace)


def test_their_stash_and_their_new_branch_stay(workspace):
    first = repository(workspace)
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            write(workspace, {"by-agent": "1"})
        write(workspace, {"first": "stashed"})
        git(workspace, "stash")
        git(workspace, "switch", "-c", "theirs")
        with agent.acting():
            commit(workspace, {"by-agent": "2"})
        agent.rewind(0)
    assert git(workspace, "rev-parse", "HEAD", "--abbrev-ref", "HEAD").split() == [first, "theirs"]
    git(workspace, "stash", "pop")
    assert texts(workspace) == {"first": "stashed"}
    assert_sound(workspace)


def test_their_commit_survives_the_agent_deleting_the_repository(workspace):
    repository(workspace)
    with Agent(workspace) as agent:
        agent.checkpoint()
        theirs = commit(workspace, {"by-person": "1"})
        with agent.acting():
            shutil.rmtree(workspace / ".git")
        agent.rewind(0)
    assert git(workspace, "rev-parse", "HEAD") == theirs
    assert_sound(workspace)


def test_a_split_index_stays_as_they_left_it_and_the_memory_says_so(workspace):
    repository(workspace)
    git(workspace, "update-index", "--split-index")
    with Agent(workspace) as agent:
        agent.checkpoint()
        write(workspace, {"by-agent": "1", "by-person": "1"})
        with agent.acting():
            git(workspace, "add", "by-agent")
        git(workspace, "add", "by-person")
        agent.rewind(0)
    assert "core.splitIndex" in agent.memory and "by-person" in staged(workspace)
    assert_sound(workspace)


@pytest.mark.parametrize("agent_commits", [False, True])
def test_their_ref_in_a_reftable_stands_or_the_rewind_is_refused(workspace, agent_commits):
    if subprocess.run(["git", "init", "--ref-format=reftable", workspace], capture_output=True).returncode:
        pytest.skip("needs git 2.45")
    commit(workspace, {"first": "1"})
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            commit(workspace, {"by-agent": "1"}) if agent_commits else write(workspace, {"by-agent": "1"})
        git(workspace, "tag", "theirs")
        if agent_commits:
            with pytest.raises(RewindError, match=r"reftable.*`\.git` in `keep`"):
                agent.rewind(0)
        agent.rewind(0, keep=[".git"] * agent_commits)
    assert "refs/tags/theirs" in refs(workspace) and texts(workspace) == {"first": "1"}
    assert_sound(workspace)


def test_lfs_objects_of_another_worktree_stay(workspace, tmp_path):
    require(not shutil.which("git-lfs") and "needs git-lfs")
    repository(workspace)
    git(workspace, "lfs", "install", "--local", "--skip-repo")
    commit(workspace, {".gitattributes": "*.bin filter=lfs -text\n"})
    git(workspace, "worktree", "add", "-b", "theirs", other := tmp_path / "other")
    with Run.open("test", workspace) as run:
        run.checkpoint()
        commit(other, {"large.bin": "content"})
        run.rewind(0)
    (other / "large.bin").unlink()
    git(other, "checkout", "large.bin")
    assert (other / "large.bin").read_text() == "content"


def test_a_repository_that_merely_surrounds_the_workspace_is_left_alone(workspace):
    repository(workspace)
    write(workspace, {"scratch/file": "x"})
    with Run.open("test", workspace / "scratch") as run:
        run.checkpoint()
        latest = commit(workspace, {"dotfile": "1"})
        assert "commit" not in run.rewind(0).memory
    assert git(workspace, "rev-parse", "HEAD") == latest


@pytest.mark.parametrize("layout", ["subdirectory"], indirect=True)
@pytest.mark.parametrize("is_committed", [False, True])
def test_what_is_done_in_git_beside_the_workspace_stays_whoever_did_it(layout, workspace, is_committed):
    first = git(layout, "rev-parse", "HEAD")
    with Agent(layout) as agent:
        agent.checkpoint()
        with agent.acting():
            latest = commit(workspace, {"sibling/file" if is_committed else "part/file": "1"})
            write(workspace, {"sibling/staged": "1"})
            git(workspace, "add", "sibling/staged")
        agent.rewind(0)
    assert (git(layout, "rev-parse", "HEAD"), staged(workspace)) == (
        latest if is_committed else first,
        ["A", "sibling/staged"],
    )
    assert ("files outside the workspace have changed" in agent.memory) == is_committed
    assert_sound(layout)


@pytest.mark.parametrize("layout", ["subdirectory"], indirect=True)
def test_a_merge_with_a_conflict_beside_the_workspace_is_left_whole(layout, workspace):
    git(workspace, "switch", "-c", "other")
    commit(workspace, {"first": "theirs"})
    git(workspace, "switch", "main")
    commit(workspace, {"first": "ours"})
    with Run.open("test", layout) as run:
        run.checkpoint()
        with pytest.raises(AssertionError, match="CONFLICT"):
            git(workspace, "merge", "other")
        assert "a merge or a rebase involves files outside" in run.rewind(0).memory
    git(workspace, "merge", "--abort")


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("commits", [False, True])
def test_the_agents_own_repository_stays_only_if_someone_has_worked_in_it(workspace, commits, is_deleted):
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            repository(workspace / "clone")
        os.utime(workspace / "clone/first", (1000, 1000))
        git(workspace / "clone", *(["commit", "--allow-empty", "-m", "theirs"] if commits else ["status"]))
        if is_deleted:
            with agent.acting():
                shutil.rmtree(workspace / "clone")
        facts = agent.rewind(0)
    assert (workspace / "clone/.git").exists() == ("foreign" in facts) == commits
    if commits:
        assert_sound(workspace / "clone")


@pytest.mark.parametrize("layout", ["linked", "subdirectory"], indirect=True)
def test_an_index_whose_objects_were_pruned_outside_the_workspace_is_not_restored(layout):
    write(layout, {"first": "staged, and never committed"})
    git(layout, "add", "first")
    with Run.open("test", layout) as run:
        run.checkpoint()
        git(layout, "reset")
        git(layout, "prune")
        assert "git has since deleted objects" in run.rewind(0).memory
    assert_sound(layout)


@linux_only
@pytest.mark.parametrize("layout", ["own", "linked", "subdirectory"], indirect=True)
@pytest.mark.parametrize("when", ["then", "now", "both"])
@pytest.mark.parametrize("locked", ["index", "branch"])
def test_a_stale_lock_is_not_there_after_a_rewind(layout, when, locked):
    name = "index" if locked == "index" else git(layout, "symbolic-ref", "HEAD")
    lock = layout / git(layout, "rev-parse", "--git-path", f"{name}.lock")
    with Agent(layout) as agent:
        if when != "now":
            lock.touch()
        agent.checkpoint()
        with agent.acting():
            write(layout, {"first": "edited"})
            if when != "both":
                lock.unlink() if when == "then" else lock.touch()
        agent.rewind(0)
    assert_sound(layout)


@linux_only
@pytest.mark.parametrize("layout", ["submodule"], indirect=True)
def test_nor_is_one_in_a_submodule(layout, workspace):
    (workspace / ".git/modules/part/index.lock").touch()
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            write(layout, {"first": "edited"})
        agent.rewind(0)
    assert_sound(layout)


@linux_only
def test_nor_is_one_in_a_nested_repository_but_another_programs_is(workspace):
    repository(workspace)
    repository(workspace / "nested")
    write(workspace, {"nested/.git/index.lock": "", ".git/deploy.lock": ""})
    with Agent(workspace) as agent, open(workspace / ".git/deploy.lock", "w"):
        agent.checkpoint()
        with agent.acting():
            commit(workspace, {"first": "edited"})
            write(workspace, {"nested/first": "edited"})
        agent.rewind(0)
    assert (workspace / ".git/deploy.lock").exists()
    assert_sound(workspace / "nested")


@pytest.mark.parametrize("deleted", [".git", ".git/HEAD"])
@pytest.mark.parametrize("commits_again", [False, True])
def test_their_commit_outlasts_a_repository_that_the_agent_broke_and_they_made_again(workspace, deleted, commits_again):
    repository(workspace)
    with Agent(workspace) as agent:
        agent.checkpoint()
        theirs = commit(workspace, {"theirs": "1"})
        with agent.acting():
            subprocess.run(["rm", "-rf", workspace / deleted], check=True)
        git(workspace, "init")
        if commits_again:
            theirs = commit(workspace, {"theirs": "2"})
        agent.rewind(0)
    assert git(workspace, "rev-parse", "HEAD") == theirs
    assert_sound(workspace)


def test_their_lock_that_has_gone_does_not_come_back_and_one_that_has_not_stays(workspace):
    repository(workspace)
    with Agent(workspace) as agent:
        agent.checkpoint()
        write(workspace, {".git/index.lock": "", ".git/config.lock": ""})
        with agent.acting():
            (workspace / ".git/index.lock").unlink()
        agent.rewind(0)
    assert [path.name for path in (workspace / ".git").glob("*.lock")] == ["config.lock"]


@linux_only
@pytest.mark.parametrize("layout", ["own", "linked"], indirect=True)
@pytest.mark.parametrize("agent_commits", [False, True])
def test_a_commit_that_waits_for_its_editor_is_not_disturbed(layout, workspace, tmp_path, agent_commits):
    private = workspace / git(workspace, "rev-parse", "--git-dir")
    editor = f"touch {tmp_path}/editing; read -r message; echo $message >"
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", "-c", f"core.editor={editor}"]
    with Agent(workspace) as agent:
        agent.checkpoint()
        with agent.acting():
            commit(workspace, {"by-agent": "1"}) if agent_commits else write(workspace, {"by-agent": "1"})
        write(workspace, {"first": "theirs"})
        with subprocess.Popen([*command, "commit", "-aq"], cwd=workspace, stdin=subprocess.PIPE, text=True) as person:
            eventually((tmp_path / "editing").exists)
            before = identities(private) | {".": None}
            if agent_commits:
                with pytest.raises(RewindError, match=rf"Git is at work: git \(process {person.pid}\)"):
                    agent.rewind(0)
            else:
                agent.rewind(0)
            assert identities(private) | {".": None} == before
            person.communicate("theirs\n")
    assert git(workspace, "show", "HEAD:first") == "theirs"
    assert_sound(workspace)


REWIND = """
import pathlib, sys
from agentrewind import Run
with Run.open("test", sys.argv[1]) as run:
    run.checkpoint()
    pathlib.Path(sys.argv[1], "app/added").touch()
    run.rewind(0)
"""


@linux_only
@pytest.mark.parametrize("apart", ["git has only its repository mounted", "the run sees no other process"])
def test_nor_is_one_in_another_namespace(workspace, tmp_path, apart):
    repository(top := workspace / "app")
    write(top, {"first": "theirs"})
    (tmp_path / "mounted").mkdir()
    editor = f"touch {tmp_path}/editing; read -r message; echo $message >"
    command = ["git", "-c", "user.name=T", "-c", "user.email=t@example.invalid", "-c", f"core.editor={editor}"]
    rewind, unshare = [sys.executable, "-c", REWIND, workspace], ["unshare", *["-Ur"] * bool(os.geteuid())]
    require(subprocess.run([*unshare, "-pf", "--mount-proc", "true"]).returncode and "Namespaces are not allowed.")
    if apart.startswith("git"):
        enter = 'mount --bind . "$0" && cd "$0" && exec "$@"'
        command = [*unshare, "-m", "sh", "-c", enter, tmp_path / "mounted", *command]
    else:
        rewind = [*unshare, "-pf", "--mount-proc", *rewind]
    with subprocess.Popen([*command, "commit", "-aq"], cwd=top, stdin=subprocess.PIPE, text=True) as person:
        eventually((tmp_path / "editing").exists)
        subprocess.run(rewind, check=True)
        person.communicate("theirs\n")
    assert person.returncode == 0 and git(top, "status", "--porcelain") == ""


def test_nothing_that_the_repository_configures_is_run(workspace, tmp_path):
    repository(workspace)
    trap = tmp_path / "trap"
    trap.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n")
    trap.chmod(0o755)
    with Agent(workspace) as agent:
        (workspace / ".git/hooks").mkdir()
        for hook in ("post-index-change", "reference-transaction", "post-checkout"):
            shutil.copy(trap, workspace / ".git/hooks" / hook)
        for key in ("core.fsmonitor", "filter.trap.clean", "filter.trap.smudge"):
            git(workspace, "config", key, trap)
        write(workspace, {".gitattributes": "* filter=trap\n", "by-agent": "1", "by-person": "1"})
        agent.checkpoint()
        with agent.acting():
            git(workspace, "add", "by-agent", stdin=subprocess.DEVNULL)
        git(workspace, "add", "by-person", stdin=subprocess.DEVNULL)
        git(workspace, "tag", "theirs", stdin=subprocess.DEVNULL)
        (tmp_path / "ran").unlink()
        agent.rewind(0)
        agent.undo()
    assert not (tmp_path / "ran").exists()
