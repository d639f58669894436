"""A plugin's part that a test can make fail."""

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
