"""With no configuration, a rewind restores everything."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from agentrewind import RewindError, Run
from tests.core.files.support import (
    commit,
    git,
    identities,
    linux_only,
    repository,
    round_trip,
    settle,
    texts,
    write,
)
from tests.oracle import exact_listing


def test_a_link_that_the_system_refuses_comes_back_as_a_copy(no_helper, run, workspace, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    write(workspace, {"first": "shared", "locked/other": ""})
    os.link(workspace / "first", workspace / "locked/second")
    (workspace / "locked").chmod(0o555)
    point, before = run.checkpoint(), texts(workspace)
    (workspace / "locked").chmod(0o755)
    (workspace / "locked/second").unlink()
    monkeypatch.setattr(os, "link", refuse)
    run.rewind(point.id)
    assert texts(workspace) == before
    assert ((workspace / "locked").stat().st_mode & 0o777, (workspace / "first").stat().st_nlink) == (0o555, 1)


def test_ignored_files(run, workspace):
    write(workspace, {".gitignore": ".env\nbuild/\n", ".env": "KEY=1", "build/out": "old"})
    with round_trip(run, workspace):
        write(workspace, {".env": "KEY=2", "build/new": "new"})
        (workspace / "build/out").unlink()


def test_git_directory_after_commits_branches_and_packing(run, workspace):
    repository(workspace)
    with round_trip(run, workspace):
        git(workspace, "switch", "-c", "topic")
        commit(workspace, {"second": "2"})
        git(workspace, "gc")


def test_deleted_git_directory(run, workspace):
    repository(workspace)
    with round_trip(run, workspace):
        shutil.rmtree(workspace / ".git")


def test_nested_repositories(run, workspace):
    repository(workspace)
    repository(workspace / "nested")
    with round_trip(run, workspace):
        commit(workspace / "nested", {"first": "edited"})
        repository(workspace / "another")


def test_submodule_that_is_changed_and_then_removed(run, workspace, tmp_path):
    repository(tmp_path / "library")
    repository(workspace)
    git(workspace, "submodule", "add", tmp_path / "library", "vendor/library")
    with round_trip(run, workspace):
        commit(workspace / "vendor/library", {"patch": "1"})
    with round_trip(run, workspace):
        git(workspace, "submodule", "deinit", "--force", "--all")


def test_binary_content_and_line_endings(run, workspace):
    files = {"binary": bytes(range(256)), "dos.txt": b"a\r\nb\r\n", "mixed.txt": b"a\rb\n", "empty": b""}
    write(workspace, {".gitattributes": "* text=auto eol=lf\n", **files})
    with round_trip(run, workspace):
        write(workspace, {name: content.replace(b"\r", b"") + b"\0" for name, content in files.items()})


@pytest.mark.parametrize("mode", [0o400, 0o755, 0o666, 0o4755, 0o2755], ids=oct)
def test_permission_bits_of_a_file(run, workspace, mode):
    write(workspace, {"file": "x"})
    with round_trip(run, workspace):
        (workspace / "file").chmod(mode)


def test_permission_bits_of_directories_and_of_the_workspace(run, workspace):
    write(workspace, {"shared/file": "x", "sticky/file": "x"})
    with round_trip(run, workspace):
        (workspace / "shared").chmod(0o2775)
        (workspace / "shared/inherits").mkdir()
        (workspace / "shared/inherits").chmod(0o750)
        (workspace / "sticky").chmod(0o1777)
        workspace.chmod(0o710)


def test_umask_does_not_narrow_what_is_restored(run, workspace):
    write(workspace, {"directory/file": "x"})
    (workspace / "directory/file").chmod(0o666)
    before = os.umask(0o077)
    try:
        with round_trip(run, workspace):
            shutil.rmtree(workspace / "directory")
    finally:
        os.umask(before)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_owners_and_the_set_id_bits_that_chown_clears(run, workspace):
    write(workspace, {"directory/tool": "x"})
    (workspace / "link").symlink_to("nowhere")
    with round_trip(run, workspace):
        for name in ("directory", "directory/tool", "link"):
            os.lchown(workspace / name, 1234, 5678)
        (workspace / "directory/tool").chmod(0o6755)


@pytest.mark.parametrize("mtime", [0, -(10**15), 1_234_567_890_123_456_789, 4 * 10**18])
def test_modification_times_to_the_nanosecond(run, workspace, mtime):
    write(workspace, {"directory/file": "x"})
    (workspace / "link").symlink_to("directory")
    with round_trip(run, workspace):
        for name in ("directory/file", "directory", "link", "."):
            os.utime(workspace / name, ns=(0, mtime), follow_symlinks=False)


@linux_only
@pytest.mark.parametrize("seconds", [-11_644_473_600, 253_402_300_799], ids=["1601", "9999"])
def test_modification_time_beyond_64_bits_does_not_stop_a_checkpoint(seconds):
    # ext4 cannot hold such a time, and tmpfs can. The other files make the stats worth caching.
    with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch, Run.open("test", scratch) as run:
        files = {"directory/file": "old", **{f"other{number}": "" for number in range(250)}}
        write(Path(scratch), files)
        for name in ("directory/file", "directory"):
            os.utime(Path(scratch, name), (0, seconds))
        start = run.checkpoint()
        write(Path(scratch), {"directory/file": "new"})
        run.rewind(start.id)
        assert texts(Path(scratch)) == files


def test_symlinks_that_dangle_loop_or_change_target(run, workspace):
    for name, target in {"dangling": "nowhere", "loop": "loop", "up": "..", "moves": "a"}.items():
        (workspace / name).symlink_to(target)
    with round_trip(run, workspace):
        for name in ("dangling", "loop", "up", "moves"):
            (workspace / name).unlink()
        (workspace / "moves").symlink_to("b")


def test_empty_directories(run, workspace):
    (workspace / "old/empty").mkdir(parents=True)
    with round_trip(run, workspace):
        shutil.rmtree(workspace / "old")
        (workspace / "new/empty").mkdir(parents=True)


@pytest.mark.parametrize(
    "name",
    [pytest.param(os.fsdecode(b"\xff\xfe"), marks=linux_only), "two\nlines", " -rf *\\", "é😀", "n" * 255],
    ids=["not UTF-8", "newline", "shell", "unicode", "longest"],
)
def test_awkward_names(run, workspace, name):
    write(workspace, {f"{name}/{name}": "x"})
    with round_trip(run, workspace):
        (workspace / name).rename(workspace / "plain")
        (workspace / name).symlink_to(name)


def make(path, kind):
    if kind == "file":
        path.write_text("file")
    elif kind == "symlink":
        path.symlink_to("file")
    else:
        write(path, {"deep/file": "x"})


@pytest.mark.parametrize(("old", "new"), [("file", "directory"), ("directory", "symlink"), ("symlink", "file")])
def test_path_that_changed_type(run, workspace, old, new):
    make(workspace / "path", old)
    with round_trip(run, workspace):
        (shutil.rmtree if old == "directory" else os.unlink)(workspace / "path")
        make(workspace / "path", new)


def test_deleted_workspace(run, workspace):
    write(workspace, {"directory/file": "x"})
    with round_trip(run, workspace):
        shutil.rmtree(workspace)


def test_workspace_deleted_with_its_parent_while_the_run_was_closed(tmp_path):
    workspace = tmp_path / "parent/workspace"
    write(workspace, {"file": "x"})
    with Run.open("test", workspace, config={"mtimes": "exact"}) as run:
        before, start = exact_listing(workspace), run.checkpoint()
    shutil.rmtree(workspace.parent)
    with Run.open("test", workspace) as run:
        run.rewind(start.id)
    assert exact_listing(workspace) == before


def test_workspace_replaced_by_another_directory(run, workspace, tmp_path):
    write(workspace, {"directory/file": "old"})
    with round_trip(run, workspace):
        workspace.rename(tmp_path / "moved")
        write(workspace, {"directory/file": "new"})
    assert texts(tmp_path / "moved") == {"directory/file": "old"}


def test_workspace_replaced_by_a_symlink_is_refused(run, workspace, outside):
    start, before = run.checkpoint(), identities(outside)
    workspace.rmdir()
    workspace.symlink_to(outside)
    with pytest.raises(RewindError, match="no longer a directory"):
        run.rewind(start.id)
    assert identities(outside) == before


@pytest.mark.parametrize("aged", [True, False], ids=["old file", "new file"])
def test_same_size_edit_whose_mtime_was_put_back(run, workspace, aged):
    path = workspace / "file"
    path.write_text("aaaa")
    mtime = path.stat().st_mtime_ns
    if aged:
        settle()
    with round_trip(run, workspace):
        path.write_text("bbbb")
        os.utime(path, ns=(mtime, mtime))


def test_directories_that_swap_names_and_are_then_edited(run, workspace):
    write(workspace, {"a/deep/file": "a", "b/deep/file": "b"})
    with round_trip(run, workspace):
        for old, new in ("ac", "ba", "cb"):
            (workspace / old).rename(workspace / new)
        run.checkpoint()
        write(workspace, {"a/deep/file": "1", "b/deep/file": "2"})


def test_untouched_files_keep_their_inode_and_mtime(run, workspace):
    write(workspace, {"src/edited": "old", "src/sibling": "x", "other/file": "x"})
    before, start = identities(workspace), run.checkpoint()
    write(workspace, {"src/edited": "new", "src/added": "x"})
    run.rewind(start.id)
    after = identities(workspace)
    assert {name for name in after if after[name] != before[name]} == {"src", "src/edited"}


def test_checkpoint_writes_nothing_into_the_workspace(run, workspace):
    repository(workspace)
    before = identities(workspace)
    run.checkpoint()
    run.checkpoint(context=["message"])
    assert identities(workspace) == before


def test_rewind_to_the_present_writes_nothing(run, workspace):
    write(workspace, {"directory/file": "x"})
    os.link(workspace / "directory/file", workspace / "twin")
    before = identities(workspace)
    run.rewind(run.checkpoint().id)
    assert identities(workspace) == before
