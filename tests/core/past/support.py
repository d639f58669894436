"""What the tests of reading, restoring and probing share."""

import time
from contextlib import contextmanager

import pytest

from agentrewind._sandbox.local import namespace
from tests.boxes import require
from tests.minimal.harness import Minimal


def require_namespaces():
    require(namespace.obstacle() and f"needs a private mount namespace: {namespace.obstacle()}")


def steps(run, box, *scripts):
    """Checkpoint N is the one before script N."""
    run.checkpoint()
    for script in scripts:
        box.sh(script)
        run.checkpoint()


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail("it did not happen")
        time.sleep(0.01)


class Model:
    """Plays the model on the minimal harness, a step for each call. Checkpoint N is the one before call N."""

    def __init__(self, harness, turn):
        self.harness, self.turn = harness, turn

    def ask(self, tool, **arguments):
        self.turn.before_model()
        return self.in_same_step(tool, **arguments)

    def in_same_step(self, tool, **arguments):
        call = self.harness.call(tool, **arguments)
        with self.turn.tool(call):
            answer = self.turn.answer(call, [call])
        self.harness.result(call, *answer)
        return answer

    def gets(self, tool, **arguments):
        text, failed = self.ask(tool, **arguments)
        assert not failed, text
        return text

    def is_refused(self, tool, **arguments):
        text, failed = self.ask(tool, **arguments)
        assert failed and text.startswith("Refused, and nothing has changed."), text
        return text

    def sh(self, *commands):
        return [self.gets("shell", command=command) for command in commands][-1]

    def next_sees(self):
        self.turn.before_model()
        return self.harness.messages[-1].text


@contextmanager
def modelled(workspace, protected=(), withheld=(), **config):
    harness = Minimal()
    harness.say("Do the task.")
    with harness.open(
        "run", workspace, config={"tools": "all"} | config, protected=protected, withheld=withheld
    ) as turn:
        yield Model(harness, turn)
