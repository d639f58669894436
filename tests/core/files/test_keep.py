"""`keep` carries the present state of paths across a rewind."""

import os
import shutil

import pytest

from agentrewind import RewindError, Run
from tests.core.files.support import commit, git, identities, repository, texts, write
from tests.oracle import listing

OLD = dict.fromkeys(["notes.md", "src/fix.py", "src/notes.md", "src/deep/more.py", "tests/test.py"], "old")


@pytest.fixture
def run(workspace):
    """Checkpoint 0 holds OLD, and every file has been edited since."""
    write(workspace, OLD)
    with Run.open("test", workspace) as opened:
        opened.checkpoint()
        write(workspace, dict.fromkeys(OLD, "new"))
        yield opened


@pytest.mark.parametrize(
    ("keep", "kept"),
    [
        (["src/fix.py"], ["src/fix.py"]),
        (["notes.md"], ["notes.md"]),
        (["./tests/../notes.md", "tests/"], ["notes.md", "tests/test.py"]),
        (["src", "src/fix.py"], ["src/fix.py", "src/notes.md", "src/deep/more.py"]),
        (["*.md"], ["notes.md", "src/notes.md"]),
        (["./*.md"], ["notes.md"]),
        (["src/*.py"], ["src/fix.py"]),
        (["src/**/*.py"], ["src/fix.py", "src/deep/more.py"]),
        (["deep"], ["src/deep/more.py"]),
        (["./deep"], []),
        (["*s*/"], ["src/fix.py", "src/notes.md", "src/deep/more.py", "tests/test.py"]),
        (["."], list(OLD)),
    ],
    ids=lambda value: ",".join(value[:2]),
)
def test_files_directories_and_patterns(run, workspace, keep, kept):
    run.rewind(0, keep=keep)
    assert texts(workspace) == OLD | dict.fromkeys(kept, "new")


def test_kept_file_is_not_touched(run, workspace):
    before = identities(workspace)["src/fix.py"]
    assert "on request: src/fix.py" in run.rewind(0, keep=["src/fix.py"]).memory
    assert identities(workspace)["src/fix.py"] == before


@pytest.mark.parametrize("keep", ["src/deep/more.py", "src/deep", "m*.py"])
def test_absence_is_kept(run, workspace, keep):
    shutil.rmtree(workspace / "src/deep")
    run.rewind(0, keep=[keep])
    assert texts(workspace) == {name: "old" for name in OLD if name != "src/deep/more.py"}


def test_new_file_keeps_its_directories_but_not_its_siblings(run, workspace):
    write(workspace, {"new/deep/kept": "new", "new/deep/sibling": "new"})
    (workspace / "new").chmod(0o750)
    run.rewind(0, keep=["new/deep/kept"])
    assert texts(workspace) == OLD | {"new/deep/kept": "new"}
    assert listing(workspace)["new"].mode == 0o750


def test_kept_file_below_what_was_a_file(run, workspace):
    (workspace / "notes.md").unlink()
    write(workspace, {"notes.md/kept": "new"})
    run.rewind(0, keep=["notes.md/kept"])
    assert (workspace / "notes.md/kept").read_text() == "new"


def test_name_that_looks_like_a_pattern_is_taken_literally(run, workspace):
    write(workspace, {"pages/[id].js": "new", "pages/i.js": "new"})
    run.rewind(0, keep=["pages/[id].js"])
    assert texts(workspace) == OLD | {"pages/[id].js": "new"}


@pytest.mark.parametrize(("kept", "other"), ["ab", "ba"])
def test_keeping_one_name_of_a_hard_link_reverts_the_other(run, workspace, kept, other):
    write(workspace, {"a": "old"})
    os.link(workspace / "a", workspace / "b")
    start = run.checkpoint()
    write(workspace, {"a": "new"})
    run.rewind(start.id, keep=[kept])
    assert ((workspace / kept).read_text(), (workspace / other).read_text()) == ("new", "old")


def test_absolute_paths_also_through_a_symlink_to_the_workspace(run, workspace, tmp_path):
    (tmp_path / "alias").symlink_to(workspace)
    run.rewind(0, keep=[workspace / "notes.md", tmp_path / "alias/src/fix.py", workspace / "more.py"])
    assert texts(workspace) == OLD | {"notes.md": "new", "src/fix.py": "new"}


def test_path_through_a_symlink_keeps_the_file_that_it_names(run, workspace):
    (workspace / "current").symlink_to("src")
    run.rewind(0, keep=["current/fix.py"])
    assert texts(workspace) == OLD | {"src/fix.py": "new"}


def test_symlink_to_outside_can_itself_be_kept(run, workspace, outside):
    (workspace / "link").symlink_to(outside)
    run.rewind(0, keep=["link/"])
    assert (workspace / "link").readlink() == outside


@pytest.mark.parametrize("path", ["..", "src/../../outside/file", "{outside}", "{workspace}2", "~/x", "link/file"])
def test_path_outside_the_workspace_is_refused(run, workspace, outside, path):
    (workspace / "link").symlink_to(outside)
    before = identities(workspace)
    with pytest.raises(RewindError, match="outside the workspace"):
        run.rewind(0, keep=[path.format(outside=outside, workspace=workspace)])
    assert identities(workspace) == before


@pytest.mark.parametrize("keep", [[""], ["a\0b"], ["\ud800"], ["ends\\"], ["[z-a]"], ["x"] * 201])
def test_nonsense_is_refused(run, workspace, keep):
    with pytest.raises(RewindError, match="`keep`"):
        run.rewind(0, keep=keep)
    assert set(texts(workspace).values()) == {"new"}


def test_only_what_matches_nothing_is_reported_so(run, workspace):
    run.rewind(0)
    memory = run.rewind(0, keep=["*.py", "typo.py"]).memory
    assert "matching nothing: typo.py" in memory
    assert "*.py" not in memory


def test_undo_after_keep_is_exact(run, workspace):
    before = listing(workspace)
    run.rewind(0, keep=["src/fix.py"])
    run.undo()
    assert listing(workspace) == before


@pytest.mark.parametrize("keep", [".git", ".git/refs/heads/main"])
def test_kept_branch_keeps_the_objects_that_it_needs(run, workspace, keep):
    repository(workspace)
    start = run.checkpoint()
    latest = commit(workspace, {"second": "2"})
    run.rewind(start.id, keep=[keep])
    assert git(workspace, "rev-parse", "HEAD") == latest
    assert not (workspace / "second").exists()
    git(workspace, "fsck", "--full")
