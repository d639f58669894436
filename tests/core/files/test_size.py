"""Limits, large files and large directories."""

import os
import random
import shutil

import pytest

from agentrewind import RewindError, Run
from tests.core.files.support import round_trip, stored_bytes, write
from tests.oracle import listing

MB = 1 << 20


def many(directory, count):
    return {f"{directory}/{number}": str(number) for number in range(count)}


def test_too_many_files_are_refused_unread_naming_the_largest_directories(workspace, opened):
    write(workspace, many("src", 3) | many("web/node_modules/a", 30) | many("web/node_modules/b", 30))
    with Run.open("test", workspace, config={"max_files": 50}) as run, pytest.raises(RewindError) as refusal:
        run.checkpoint()
    assert "more than 50 files. The largest so far: web/node_modules (62 files)" in str(refusal.value)
    assert "`max_files`" in str(refusal.value)
    assert all((workspace / path).is_dir() for path in opened)


def test_too_many_bytes_are_refused_naming_the_largest_directories(workspace):
    write(workspace, {"data/a": "x" * 6000, "data/b": "x" * 6000, "small": "x"})
    with Run.open("test", workspace, config={"max_bytes": "10KB"}) as run, pytest.raises(RewindError) as refusal:
        run.checkpoint()
    assert "more than 10.0 KB. The largest so far: data (12.0 KB)" in str(refusal.value)
    assert "`max_bytes`" in str(refusal.value)


def test_refusal_comes_before_the_whole_tree_is_walked(workspace, opened):
    write(workspace, {f"{number}/{name}": "" for number in range(40) for name in "abcde"})
    with Run.open("test", workspace, config={"max_files": 50}) as run, pytest.raises(RewindError, match="max_files"):
        run.checkpoint()
    assert len(set(opened)) < 10


def test_excluded_paths_do_not_count(workspace):
    write(workspace, many("cache", 30) | {"main": "x"})
    with Run.open("test", workspace, config={"max_files": 1, "max_bytes": 1, "exclude": ["cache"]}) as run:
        assert run.checkpoint().id == 0


def test_run_goes_on_once_the_workspace_fits_again(workspace, journal):
    write(workspace, {"main": "old"})
    with Run.open("test", workspace, config={"max_files": 10, "journal": journal}) as run:
        before, start = listing(workspace), run.checkpoint()
        write(workspace, many("junk", 20) | {"main": "new"})
        for refused in (run.checkpoint, lambda: run.rewind(start.id)):
            with pytest.raises(RewindError, match="junk"):
                refused()
        shutil.rmtree(workspace / "junk")
        run.rewind(start.id)
    assert listing(workspace) == before


@pytest.mark.parametrize("limit", [{"max_files": 30}, {"max_bytes": 40}], ids=["files", "bytes"])
def test_moved_directory_is_not_counted_twice(workspace, journal, limit):
    write(workspace, many("a/data", 20))
    (workspace / "z").mkdir()
    with Run.open("test", workspace, config={"journal": journal, **limit}) as run:
        for old, new in ("az", "za"):
            with round_trip(run, workspace):
                (workspace / old / "data").rename(workspace / new / "data")


def test_rewind_to_more_than_the_limit_finishes(workspace, journal):
    write(workspace, many("data", 20))
    with Run.open("test", workspace) as run:
        before, start = listing(workspace), run.checkpoint()
    shutil.rmtree(workspace / "data")
    with Run.open("test", workspace, config={"max_files": 10, "journal": journal}) as run:
        run.rewind(start.id)
        assert listing(workspace) == before
        with pytest.raises(RewindError, match="max_files"):
            run.checkpoint()


@pytest.mark.parametrize("size", [MB - 1, MB, MB + 1])
def test_file_that_grows_across_the_size_at_which_chunking_starts(run, workspace, size):
    content = random.Random(0).randbytes(size)
    write(workspace, {"file": content})
    with round_trip(run, workspace):
        write(workspace, {"file": content + b"!"})


def test_insertion_into_a_large_file_stores_only_its_neighbourhood(workspace, store):
    content = random.Random(0).randbytes(24 * MB)
    write(workspace, {"large": content})
    with Run.open("test", workspace) as run:
        run.checkpoint()
        before = stored_bytes(store)
        with round_trip(run, workspace):
            write(workspace, {"large": content[:MB] + b"shifts all the rest" + content[MB:]})
    assert before > 24 * MB
    assert stored_bytes(store) - before < 2 * MB


def test_sparse_file_comes_back_sparse_and_at_full_length(workspace):
    write(workspace, {"sparse": "head"})
    os.truncate(workspace / "sparse", 32 * MB)
    with Run.open("test", workspace) as run:
        before, start = listing(workspace), run.checkpoint()
        (workspace / "sparse").unlink()
        run.rewind(start.id)
    assert listing(workspace) == before
    assert (workspace / "sparse").stat().st_blocks * 512 < 8 * MB


def test_edit_in_a_very_large_directory_stores_little(workspace, store):
    write(workspace, many("large", 5000))
    with Run.open("test", workspace) as run:
        before, start, stored = listing(workspace), run.checkpoint(), stored_bytes(store)
        write(workspace, {"large/7": "edited"})
        run.checkpoint()
        assert stored_bytes(store) - stored < 8000
        run.rewind(start.id)
    assert listing(workspace) == before


@pytest.mark.parametrize("remaining", [0, 48, 49])
def test_large_directory_that_shrinks_and_grows(run, workspace, remaining):
    write(workspace, many("large", 200))
    with round_trip(run, workspace):
        for number in range(remaining, 200):
            (workspace / f"large/{number}").unlink()
