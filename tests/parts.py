"""A plugin's part that a test can make fail, and a look at what parts have saved."""

from contextlib import closing

from agentrewind._run.history import History
from agentrewind._store.store import Store
from agentrewind.plugins import hookimpl


class Setting:
    """A part, and the plugin that provides it."""

    def __init__(self, name, state="old"):
        self.name, self.state = name, state
        self.failures = {}
        self.restored = []

    @hookimpl
    def agentrewind_parts(self):
        return [self]

    def capture(self):
        self._fail("capture")
        return self.state

    def check(self, state):
        self._fail("check")

    def restore(self, state):
        self.state = "torn"
        self._fail(f"restore {state}")
        self.state = state
        self.restored.append(state)

    def _fail(self, call):
        if call in self.failures:
            raise self.failures[call]


def saved_parts(store, name):
    with closing(Store(store)) as opened, opened.using():
        history = History(opened, name)
        return repr([history.run.state, *(history.read(each.parts) for each in history.checkpoints)])
