"""A file system whose listings cannot be trusted. tests/sandbox/test_container.py has a real one."""

import os
import shutil
import subprocess
import time

import pytest

from agentrewind import Run
from tests.core.files.support import texts, write
from tests.oracle import listing

FILES = {"man/a.1": "a", "man/b.1": "b", "man/c/d.1": "d"}


@pytest.fixture
def run(workspace, no_helper):
    """With no journal, so that every checkpoint lists every directory."""
    write(workspace, FILES)
    with Run.open("test", workspace, config={"journal": False}) as opened:
        yield opened


def checkpoint_with(run, distort):
    """Takes a checkpoint while `distort` stands between the directory `man` and whoever lists it."""
    real = os.listdir
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "listdir", lambda path: distort(real(path)) if path[-4:] == b"/man" else real(path))
        return run.checkpoint()


def repeating(names):
    return [b"a.1" if name == b"b.1" else name for name in names]


@pytest.mark.parametrize("omitted", [b"b.1", b"c"])
def test_a_known_name_that_a_listing_leaves_out_is_not_deleted(run, workspace, omitted):
    run.checkpoint()
    write(workspace, {"man/b.1": "edited", "man/c/d.1": "edited", "man/new.1": "new"})
    (workspace / "man/a.1").unlink()
    before = listing(workspace)
    point = checkpoint_with(run, lambda names: [name for name in names if name != omitted])
    shutil.rmtree(workspace / "man")
    run.rewind(point.id)
    assert listing(workspace) == before


@pytest.mark.parametrize("make", ["ln b.1 link", "echo other > B.1"])
def test_a_name_that_is_left_out_is_not_taken_for_a_new_one_like_it(run, workspace, make):
    # Until then `b.1` is too new to be trusted, and is looked for by its spelling.
    time.sleep(0.03)
    run.checkpoint()
    subprocess.run(make, shell=True, cwd=workspace / "man", check=True)
    before = texts(workspace)
    run.rewind(checkpoint_with(run, lambda names: [name for name in names if name != b"b.1"]).id)
    assert texts(workspace) == before


def test_a_listing_that_has_one_name_in_the_place_of_another_is_read_again(run, workspace):
    faults = [repeating]
    point = checkpoint_with(run, lambda names: faults.pop()(names) if faults else names)
    run.rewind(point.id)
    assert not faults and point.uncaptured == ()
    assert texts(workspace) == FILES


def test_a_directory_that_never_lists_right_is_reported_and_left_alone(run, workspace):
    point = checkpoint_with(run, repeating)
    assert point.uncaptured == ("man (unreadable: its listing keeps repeating names)",)
    run.rewind(point.id)
    assert texts(workspace) == FILES


@pytest.mark.parametrize(("old", "new"), [("Notes", "notes"), ("É", "é")])
def test_the_old_spelling_of_a_renamed_file_is_gone_although_lstat_finds_it(run, workspace, monkeypatch, old, new):
    """As on macOS, which ignores case."""
    write(workspace, {old: "mine"})
    run.checkpoint()
    (workspace / old).rename(workspace / new)
    real, alias = os.lstat, os.fsencode(workspace / old)
    with monkeypatch.context() as patch:
        patch.setattr(os, "lstat", lambda path, **more: real(workspace / new if path == alias else path, **more))
        point = run.checkpoint()
    shutil.rmtree(workspace)
    run.rewind(point.id)
    assert point.uncaptured == ()
    assert texts(workspace) == FILES | {new: "mine"}
