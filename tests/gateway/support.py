"""Runs the gateway in this process, with the test in the place of its command."""

import json
import queue
import sys
import threading
import time
from contextlib import closing, contextmanager
from unittest import mock

import pytest

from agentrewind._store.store import Store
from agentrewind.adapter import load_config
from agentrewind_gateway import _child, _wrap
from agentrewind_gateway._settings import Settings
from tests.command import in_process
from tests.gateway.talkers import TALKERS
from tests.script import Failure

VARIABLES = {"chat": "OPENAI_BASE_URL", "responses": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}


class Wrapped:
    def __init__(self, wire, variables):
        self.wire, self.variables, self.url = wire, variables, variables[VARIABLES[wire]]
        self.last_line = None

    def talker(self, streams=True, history=(), **options):
        return TALKERS[self.wire](self.url, streams, history, **options)

    def named(self, session, request_class="main", history=()):
        """A client that names its session and says what a request is for, as Claude Code does."""
        talker = self.talker(history=history)
        headers = {"x-claude-code-session-id": str(session), "x-claude-code-request-class": request_class}
        talker.options = {"extra_headers": headers}
        return talker


@contextmanager
def wrapped(wire, url, workspace, config=None, name="run"):
    settings = Settings(str(workspace), name, None if config is None else load_config(config))
    flags = {"openai": None, "anthropic": None} | {"anthropic" if wire == "anthropic" else "openai": url}
    news, ended = queue.Queue(), threading.Event()

    def command(_, variables, started):
        news.put(variables)
        ended.wait()
        return 0

    def serve():
        try:
            news.put(_wrap.wrap([sys.executable], settings, flags))
        except BaseException as error:
            news.put(error)

    def hear():
        if isinstance(heard := news.get(), BaseException):
            raise heard
        return heard

    with mock.patch.object(_child, "run", command):
        threading.Thread(target=serve, daemon=True).start()
        gateway = Wrapped(wire, hear())
    try:
        yield gateway
    finally:
        ended.set()
        gateway.last_line = hear().last_line


def stored(store):
    """Every byte of a store, uncompressed."""
    with closing(Store(store)) as opened, opened.using():
        saved = [opened.objects.get(ref) for (ref,) in opened.db.execute("SELECT ref FROM objects").fetchall()]
        return b"".join([*saved, opened.db.serialize()])


def for_good(status, message):
    """An error after which the gateway does not try again by itself."""
    return Failure(status, message, {"x-should-retry": "false"})


def only(*wires):
    return pytest.mark.parametrize("wire", wires)


def log(name="run"):
    return json.loads(in_process("log", name, "--json"))


def heard(model, index=-1):
    """All the words and calls in one of the model's requests."""
    return repr([(each.text, each.calls) for each in model.conversations[index]])


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
