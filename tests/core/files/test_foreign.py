"""When the model rewinds, what someone else changed stays."""

import os
import shutil

import pytest

from tests.core.files.support import Agent, commit, git, repository, texts, write
from tests.oracle import listing


@pytest.fixture
def agent(workspace, journal):
    write(workspace, {"mine": "old", "theirs": "old", "docs/page": "old"})
    with Agent(workspace, journal=journal) as opened:
        yield opened


def test_edits_additions_and_deletions_are_kept_and_listed(agent, workspace):
    start = agent.checkpoint()
    write(workspace, {"theirs": "person", "docs/added": "person"})
    (workspace / "docs/page").unlink()
    with agent.acting():
        write(workspace, {"mine": "agent", "docs/draft": "agent"})
    facts = agent.rewind(start)
    assert texts(workspace) == {"mine": "old", "theirs": "person", "docs/added": "person"}
    assert facts == {"foreign": ["theirs", "docs/added", "docs/page"], "reverted": ["mine"], "removed": ["docs/draft"]}
    assert "someone else since that checkpoint, and kept: theirs" in agent.memory


def test_change_just_before_the_rewind_is_kept(agent, workspace):
    start = agent.checkpoint()
    with agent.acting():
        write(workspace, {"mine": "agent"})
    write(workspace, {"theirs": "person"})
    agent.rewind(start)
    assert texts(workspace) == {"mine": "old", "theirs": "person", "docs/page": "old"}


def test_change_during_a_tool_call_is_reverted_listed_and_recoverable(agent, workspace):
    start = agent.checkpoint()
    with agent.acting():
        write(workspace, {"theirs": "person"})
    assert agent.rewind(start) == {"reverted": ["theirs"]}
    assert texts(workspace)["theirs"] == "old"
    agent.undo()
    assert texts(workspace)["theirs"] == "person"


def test_their_version_wins_over_a_later_edit_by_the_agent(agent, workspace):
    start = agent.checkpoint()
    write(workspace, {"theirs": "person"})
    with agent.acting():
        write(workspace, {"theirs": "agent"})
    agent.rewind(start)
    assert texts(workspace)["theirs"] == "person"


def test_their_file_in_the_agents_new_directory(agent, workspace):
    start = agent.checkpoint()
    with agent.acting():
        write(workspace, {"new/deep/mine": "agent"})
    write(workspace, {"new/deep/theirs": "person"})
    agent.rewind(start)
    assert texts(workspace / "new") == {"deep/theirs": "person"}


def test_their_change_of_type_is_kept(agent, workspace):
    start = agent.checkpoint()
    shutil.rmtree(workspace / "docs")
    (workspace / "theirs").unlink()
    write(workspace, {"docs": "person", "theirs/file": "person"})
    agent.rewind(start)
    assert texts(workspace) == {"mine": "old", "docs": "person", "theirs/file": "person"}


def test_touching_a_file_does_not_adopt_the_agents_edit(agent, workspace):
    start = agent.checkpoint()
    with agent.acting():
        write(workspace, {"mine": "agent"})
    (workspace / "mine").touch()
    assert agent.rewind(start) == {"reverted": ["mine"]}


def test_change_survives_a_second_rewind(agent, workspace):
    start = agent.checkpoint()
    write(workspace, {"theirs": "person"})
    for _ in range(2):
        with agent.acting():
            write(workspace, {"mine": "agent"})
        agent.rewind(start)
        assert texts(workspace) == {"mine": "old", "theirs": "person", "docs/page": "old"}


def test_change_while_the_run_was_closed_is_kept(workspace):
    with Agent(workspace) as agent:
        start = agent.checkpoint()
    write(workspace, {"theirs": "person"})
    with Agent(workspace) as agent:
        assert agent.rewind(start) == {"foreign": ["theirs"]}
    assert texts(workspace) == {"theirs": "person"}


def test_direct_rewind_reverts_everyones_changes(agent, workspace):
    before, start = listing(workspace), agent.checkpoint()
    write(workspace, {"theirs": "person"})
    agent.rewind(start, by="direct")
    assert listing(workspace) == before


def test_their_git_status_does_not_keep_the_agents_index(agent, workspace):
    repository(workspace)
    start = agent.checkpoint()
    with agent.acting():
        git(workspace, "add", "mine")
    index = (workspace / ".git/index").read_bytes()
    os.utime(workspace / "first", (1000, 1000))
    git(workspace, "status")
    assert (workspace / ".git/index").read_bytes() != index
    agent.rewind(start)
    assert git(workspace, "ls-files") == "first"


@pytest.mark.parametrize("where", [".", "vendor/library"], ids=["repository", "submodule"])
def test_their_commit_keeps_the_agents_commit_that_it_builds_on(agent, workspace, tmp_path, where):
    repository(tmp_path / "library")
    repository(workspace)
    git(workspace, "submodule", "add", tmp_path / "library", "vendor/library")
    start = agent.checkpoint()
    with agent.acting():
        commit(workspace / where, {"by-agent": "1"})
    theirs = commit(workspace / where, {"by-person": "1"})
    agent.rewind(start)
    assert git(workspace / where, "rev-parse", "HEAD") == theirs
    assert not (workspace / where / "by-agent").exists()
    git(workspace / where, "fsck", "--full")


def test_their_tag_keeps_its_commit_while_the_branch_goes_back(agent, workspace):
    first = repository(workspace)
    start = agent.checkpoint()
    with agent.acting():
        second = commit(workspace, {"by-agent": "1"})
    git(workspace, "tag", "theirs")
    agent.rewind(start)
    assert git(workspace, "rev-parse", "HEAD", "theirs").split() == [first, second]
    git(workspace, "fsck", "--full")
