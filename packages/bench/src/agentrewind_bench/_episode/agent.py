"""The harness's process. It can be killed at any moment, and asks its parent to judge each submission."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from agentrewind import RewindError, plugins
from agentrewind.adapter import clip
from agentrewind_bench._assignment import WITHHELD, Assignment
from agentrewind_bench._episode.strategies import CHECK

_SECONDS_TO_ROLL_BACK = 10
_OPENAI_CHAT = "openai.resources.chat"
"""OpenAI's client would import these hundreds of modules at each episode's first call. It need not be installed."""


class Agent:
    """It sends a kind with a value: `submit`, `run`, `rewind`, `warning`, `failed`, then `ended` with any error."""

    def __init__(self, module: str, assignment: Assignment, store: Path) -> None:
        # A harness takes seconds to import, which this way happens once for all episodes.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__, module, _OPENAI_CHAT])
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=_work, args=(module, assignment, store, theirs, dict(os.environ)))
        self._process.start()
        theirs.close()

    def interrupt(self) -> None:
        """Lets a rewind that is under way roll back."""
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGINT)
        self._process.join(_SECONDS_TO_ROLL_BACK)

    def close(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.pipe.close()

    @property
    def _pid(self) -> int:
        assert self._process.pid
        return self._process.pid


class _Reporter:
    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._lock = pipe, threading.Lock()

    def send(self, kind: str, value: Any = None) -> None:
        with self._lock:
            self._pipe.send((kind, value))

    @plugins.hookimpl
    def agentrewind_check(self, command: str) -> plugins.CheckResult | None:
        if command != CHECK:
            return None
        self.send("submit")
        result: plugins.CheckResult = self._pipe.recv()
        return result

    @plugins.hookimpl
    def agentrewind_event(self, event: plugins.Event) -> None:
        if event.kind == "checkpoint" and event.data["checkpoint"] == 0:
            self.send("run", event.run)
        elif event.kind == "rewind" and event.data["by"] in ("model", "stall"):
            self.send("rewind")
        elif event.kind == "end" and event.data["status"] == "failed":
            self.send("failed", event.data["message"])
        elif event.kind == "warning":
            self.send("warning", event.data["message"])


def _work(module: str, assignment: Assignment, store: Path, pipe: Connection, variables: dict[str, str]) -> None:
    os.setsid()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ.update(variables, AGENTREWIND_STORE=str(store))
    for name in WITHHELD:
        os.environ.pop(name, None)
    os.chdir(assignment.state)
    with open("log", "ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    reporter, failure = _Reporter(pipe), None
    try:
        plugins.register(reporter)
        import_module(module).work(assignment)
    except ModuleNotFoundError as error:
        failure = f"The harness needs the module {error.name}. docs/bench.md says what to install."
    except RewindError as error:
        failure = str(error)
    except Exception as error:
        failure = f"The harness failed: {clip(repr(error), 500)}"
    reporter.send("ended", failure)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.killpg(0, signal.SIGKILL)
