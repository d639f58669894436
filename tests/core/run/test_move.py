"""A move to a fresh sandbox that fails, and is made again."""

import subprocess
from contextlib import suppress

import pytest

from agentrewind import RewindError
from agentrewind.adapter import Remote, move
from tests.gauge import Gauge
from tests.minimal.harness import Minimal


def execute(script, variables):
    return subprocess.run(["/bin/sh", "-c", script], env=variables, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("failing", ["check", "restore"])
def test_a_second_try_brings_the_files(workspace, plug_in, failing):
    gauge = plug_in(Gauge())
    (workspace / "work").write_text("precious")
    with Minimal().open("job", Remote(execute, str(workspace))) as turn:
        turn.before_model()
    (workspace / "work").unlink()
    gauge.turn(5, failing)
    with pytest.raises(RewindError, match="the gauge is stuck"):
        move("job", Remote(execute, str(workspace)))
    gauge.turn(5)
    move("job", Remote(execute, str(workspace)))
    assert (workspace / "work").read_text() == "precious"


def test_a_move_that_is_interrupted_keeps_the_work_since_the_last_checkpoint(workspace, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with Minimal().open("job", Remote(execute, str(workspace))) as turn:
        turn.before_model()
        (workspace / "work").write_text("precious")
    (workspace / "work").unlink()
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr("agentrewind._run.rewind._plan", interrupt)
        move("job", Remote(execute, str(workspace)))
    assert not (workspace / "work").exists()
    move("job", Remote(execute, str(workspace)))
    assert (workspace / "work").read_text() == "precious"
