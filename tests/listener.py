from agentrewind import plugins


class Listener:
    """A plugin that keeps every event."""

    def __init__(self):
        self.events = []

    @plugins.hookimpl
    def agentrewind_event(self, event):
        self.events.append(event)

    def of(self, kind):
        return [event.data for event in self.events if event.kind == kind]
