"""Replicas in one process: each has a store and a directory, and they take turns at one conversation."""

from contextlib import contextmanager

from agentrewind._mirror.bucket import Bucket
from tests.minimal.harness import Minimal


class Thread(Minimal):
    """A conversation in a database that all replicas share."""

    def notes(self):
        return [each.text for each in self.messages if each.role == "note"]

    def said(self):
        return [each.text for each in self.messages if each.role == "user"]

    def step(self, turn, action=lambda: None, tool="edit"):
        """One call by the model, and the boundary after it."""
        call = self.call(tool)
        with turn.tool(call):
            action()
        self.result(call)
        self.boundary(turn)

    def boundary(self, turn):
        turn.before_model()
        self.token = turn.token

    def rewind(self, turn, checkpoint, lesson="That was wrong."):
        call = self.call("rewind", checkpoint=checkpoint, lesson=lesson)
        with turn.tool(call):
            answer = turn.answer(call)
        self.result(call, *answer)
        self.boundary(turn)
        return answer

    def reply(self, turn):
        self.say("Done.", "assistant")
        assert turn.finish().over


class Replica:
    def __init__(self, directory, thread, config):
        self.store, self.workspace = directory / "store", directory / "workspace"
        self.thread, self.config = thread, config

    def open(self, text=None):
        if text:
            self.thread.say(text)
        turn = self.thread.open("job", self.workspace, store=self.store, config=self.config)
        self.thread.boundary(turn)
        return turn

    @contextmanager
    def turn(self, text="Go on."):
        with self.open(text) as turn:
            yield turn
            self.thread.reply(turn)

    def writes(self, **files):
        """A whole turn, with a step for each file."""
        with self.turn() as turn:
            for name, text in files.items():
                self.thread.step(turn, self.writing(name, text))

    def writing(self, name, text):
        return lambda: (self.workspace / name).write_text(text)

    def files(self):
        return {path.name: path.read_text() for path in self.workspace.iterdir()}


class Network:
    """Watches the requests to the mirror, and can cut off those who have used it so far."""

    def __init__(self, monkeypatch):
        self.reads, self._seen, self._cut = [], set(), set()
        ask, read, read_part = Bucket._ask, Bucket.read, Bucket.read_part

        def unreachable():
            raise OSError("the network is down")

        def asking(bucket, request, *more):
            self._seen.add(bucket)
            return ask(bucket, unreachable if bucket in self._cut else request, *more)

        def counting(real):
            def request(bucket, key, *more):
                data = real(bucket, key, *more)
                self.reads.append((key, len(data)))
                return data

            return request

        monkeypatch.setattr(Bucket, "_ask", asking)
        monkeypatch.setattr(Bucket, "read", counting(read))
        monkeypatch.setattr(Bucket, "read_part", counting(read_part))

    def cut(self):
        self._cut = set(self._seen)

    def mend(self):
        self._cut = set()
