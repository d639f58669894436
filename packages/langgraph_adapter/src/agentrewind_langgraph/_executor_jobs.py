"""The threads that an async invocation's tools and nodes start. Cancelling ends the wait for one, and not its work.

LangChain tells no one when such a thread ends. So the event loop's `run_in_executor` is wrapped, once. The wrapper
only takes note of a job, and only of one that a turn sends to the default executor.
"""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

_SECONDS_FOR_OTHER_THREADS = 5.0
_lock = threading.Lock()


@dataclass(eq=False)
class _Job:
    is_plain: bool
    """Whether it is a whole `def` tool or node, and not a thread that async code has started for itself."""
    awaited: asyncio.Future[Any] | None = None


class Jobs:
    """Those of one turn that are running."""

    def __init__(self) -> None:
        self._running: set[_Job] = set()
        self._changed = threading.Condition()
        self._has_waited = False

    def submit(self, run_in_executor: Callable[..., Any], function: Callable[..., Any], *args: Any) -> Any:
        job = _Job(_is_plain(function))

        def run() -> Any:
            with self._changed:
                # A worker may take it up just as it is cancelled.
                if job.awaited and job.awaited.cancelled():
                    return None
                self._running.add(job)
            try:
                return function(*args)
            finally:
                with self._changed:
                    self._running.remove(job)
                    self._changed.notify_all()

        job.awaited = run_in_executor(None, run)
        return job.awaited

    @property
    def are_abandoned(self) -> bool:
        """Whether there is anything to `wait` for."""
        with self._changed:
            return bool(self._abandoned()) and not self._has_waited

    def wait(self, *, was_cancelled: bool) -> None:
        """Not for ever after an error, which may be a tool's timeout, nor for a thread that may never have an end."""
        with self._changed:
            if was_cancelled:
                self._changed.wait_for(lambda: not any(each.is_plain for each in self._abandoned()))
            if not self._changed.wait_for(lambda: not self._abandoned(), _SECONDS_FOR_OTHER_THREADS):
                logging.getLogger("agentrewind").warning(
                    "AgentRewind: a thread of a tool is still running as the turn ends. What it writes will stay."
                )
            self._has_waited = True

    def _abandoned(self) -> list[_Job]:
        return [each for each in self._running if each.awaited and each.awaited.cancelled()]


def watch_executor(event_loop: asyncio.AbstractEventLoop, current: Callable[[], Jobs | None]) -> None:
    """`current` gives the jobs of the turn that the calling code belongs to."""
    with _lock, suppress(AttributeError):
        original = event_loop.run_in_executor
        if getattr(original, "is_watched", False):
            return

        def run_in_executor(executor: Any, func: Callable[..., Any], *args: Any) -> Any:
            jobs = current() if executor is None else None
            return jobs.submit(original, func, *args) if jobs else original(executor, func, *args)

        vars(run_in_executor)["is_watched"] = True
        event_loop.run_in_executor = run_in_executor  # type: ignore[method-assign,assignment]


def _is_plain(function: object) -> bool:
    """LangChain sends each as a partial of `Context.run` and a wrapper of its own."""
    arguments = function.args if isinstance(function, partial) else ()
    makers = (getattr(each, "__module__", None) for each in arguments[:1])
    return "langchain_core.runnables.config" in makers
