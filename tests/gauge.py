from agentrewind import plugins


class Gauge:
    """A part that can be told to fail."""

    name = "gauge"

    def __init__(self):
        self.value, self.failing = 0, set()

    @plugins.hookimpl
    def agentrewind_parts(self):
        return [self]

    def capture(self):
        self._fail("capture")
        return self.value

    def check(self, state):
        self._fail("check")

    def restore(self, state):
        self._fail("restore")
        self.value = state
        self._fail("halfway")

    def turn(self, value, *failing):
        self.value, self.failing = value, set(failing)

    def _fail(self, step):
        if step in self.failing:
            raise OSError("the gauge is stuck")
