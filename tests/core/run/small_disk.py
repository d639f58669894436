"""Scenarios that test_durability.py runs with the workspace and the store on a tiny file system."""

import os
import shutil
import sys
from pathlib import Path

from agentrewind import RewindError, Run
from tests.command import agentrewind
from tests.core.run.scene import Scene


def fill(disk, leaving=0):
    with open(disk / "filler", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - leaving)


def rewind_with_little_room(disk):
    (disk / "workspace").mkdir()
    scene, outcomes = Scene(disk / "workspace", disk / "store"), set()
    for room in range(0, 160 << 10, 4 << 10):
        scene.reset()
        fill(disk, leaving=room)
        try:
            with scene.open() as run:
                run.rewind(0, context="present")
            outcomes.add("rewound")
        except RewindError as error:
            assert "is full" in str(error) or "space" in str(error), error
            outcomes.add("refused")
        (disk / "filler").unlink()
        with scene.open() as run:
            scene.assert_nothing_lost(run)
        scene.assert_no_strays()
    assert outcomes == {"rewound", "refused"}, outcomes


def gc_with_no_room(disk):
    store, content = disk / "store", os.urandom(6_000_000)
    # One pack holds both, and what stays is larger than the reserve.
    for name, data in (("dropped", os.urandom(2_000_000)), ("kept", content)):
        (workspace := disk.with_name(name)).mkdir()
        (workspace / "data").write_bytes(data)
        with Run.open(name, workspace, store) as run:
            run.checkpoint()
    fill(disk)
    assert "dropped" in agentrewind("runs", "--store", store).stdout
    agentrewind("gc", "dropped", "--store", store)
    assert shutil.disk_usage(disk).free > 1_800_000
    (workspace / "data").unlink()
    with Run.open("kept", workspace, store) as run:
        run.rewind(0)
    assert (workspace / "data").read_bytes() == content


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
