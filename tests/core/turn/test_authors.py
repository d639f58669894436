"""Whose a change is, while the run has processes."""

import os
import signal

import psutil
import pytest

from tests.core.files.support import linux_only, texts, write
from tests.core.files.test_helper import eventually
from tests.minimal.harness import Minimal

pytestmark = linux_only


def step(turn, harness, tool, **arguments):
    turn.before_model()
    with turn.tool(call := harness.call(tool, **arguments)):
        answer = turn.answer(call) if tool == "rewind" else turn.shells.run(arguments["command"], 30)
    harness.result(call, str(answer))
    return answer


def is_asleep(process):
    with open(f"/proc/{process.pid}/wchan") as waiting:
        return process.name() == "sleep" and "nanosleep" in waiting.read()


@pytest.mark.parametrize("has_run", [False, True])
def test_an_edit_between_turns_is_a_persons_if_the_runs_processes_slept_through_it(workspace, has_run):
    harness = Minimal()
    harness.say("Start.")
    with harness.open("job", workspace) as turn:
        sleeper = psutil.Process(int(step(turn, harness, "shell", command="sleep 9999 & echo $!").output))
        eventually(lambda: is_asleep(sleeper))
        turn.before_model()
        harness.say("Done.", "assistant")
        turn.finish()
        harness.token = turn.token
    try:
        write(workspace, {"file": "edited"})
        if has_run:
            os.kill(sleeper.pid, signal.SIGSTOP)
            eventually(lambda: sleeper.status() == psutil.STATUS_STOPPED)
        harness.say("Go on.")
        with harness.open("job", workspace) as turn:
            step(turn, harness, "rewind", checkpoint=1, lesson="No.")
            turn.before_model()
    finally:
        sleeper.kill()
    assert texts(workspace) == ({} if has_run else {"file": "edited"})
    assert ("Files removed: file" if has_run else "and kept: file") in harness.messages[-1].text
