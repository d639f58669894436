"""A move to a fresh sandbox that fails, and is made again."""

import subprocess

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
