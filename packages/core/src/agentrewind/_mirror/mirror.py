"""Pushes a live run from a thread of its own, which the run waits for only as it closes."""

import shlex
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from agentrewind._errors import RewindError
from agentrewind._mirror.access import open_bucket
from agentrewind._mirror.errors import ClaimLost, Conflict
from agentrewind._mirror.push import Cancelled, Pusher
from agentrewind._mirror_address import Address
from agentrewind._plugins import warn
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store
from agentrewind._text import clip

_SECONDS_BETWEEN_PUSHES = 1.0
_MOST_SECONDS_BETWEEN_TRIES = 30.0
_SECONDS_BETWEEN_WARNINGS = 600.0
_SECONDS_TO_CLOSE = 5.0
_SECONDS_TO_CLOSE_IN_OUTAGE = 0.5


@dataclass
class _Health:
    is_down: bool = False
    warned_at: float | None = None
    owes_all_clear: bool = False
    said: set[str] = field(default_factory=set)


_health: dict[tuple[Path, str, str], _Health] = {}
"""Outlasts a `Mirror`, as a harness opens its run anew for each turn."""


class Mirror:
    def __init__(self, store: Path, run: RunRow, url: str, pusher: Pusher | None = None) -> None:
        address = Address.parse(url)
        self._store, self._name, self._url = store, run.name, address.url
        self._pusher = pusher or Pusher(run.id, open_bucket(address, run.name))
        self._health = _health.setdefault((store, run.id, address.url), _Health())
        self._due, self._closing = threading.Event(), threading.Event()
        self._is_complete = self._is_stopped = False
        self._failure: RewindError | None = None
        self._due.set()
        self._thread = threading.Thread(target=self._work, name="agentrewind-mirror", daemon=True)
        self._thread.start()

    def notify(self) -> None:
        self._due.set()

    def stop(self) -> None:
        """For a caller that makes the last push itself. One that is under way goes on."""
        self._is_stopped = True
        self._closing.set()
        self._due.set()

    def close(self, checkpoints: int) -> None:
        """Make a last push, and say what it did not get to. `checkpoints` is how many the run has."""
        self._closing.set()
        self._due.set()
        try:
            self._thread.join(_SECONDS_TO_CLOSE_IN_OUTAGE if self._health.is_down else _SECONDS_TO_CLOSE)
        finally:
            self._pusher.cancelled.set()
        if self._is_complete:
            return
        self._health.is_down = True
        first, last = self._pusher.checkpoints, checkpoints - 1
        unsent = f"checkpoints {first} to {last}" if first < last else f"checkpoint {last}"
        command = shlex.join(["agentrewind", "push", self._name, self._url, "--store", str(self._store)])
        self._warn(
            f"The mirror still lacks {unsent if first <= last else 'the latest state'} of {self._name}. "
            f"{self._failure or 'It was too slow to wait for.'}"
            + ("" if isinstance(self._failure, Conflict) else f" To send the rest: {command}")
        )

    def _work(self) -> None:
        pause = _SECONDS_BETWEEN_PUSHES
        while not self._pusher.cancelled.is_set():
            self._due.wait()
            self._due.clear()
            is_last = self._closing.is_set()
            if self._is_stopped:
                return
            try:
                with closing(Store(self._store, create=False)) as store:
                    sent = self._pusher.push(store)
            except (Cancelled, ClaimLost):
                return
            except Exception as error:
                self._failed(error if isinstance(error, RewindError) else RewindError(f"{clip(repr(error), 200)}."))
                pause = min(2 * pause, _MOST_SECONDS_BETWEEN_TRIES)
                self._due.set()
            else:
                self._is_complete = is_last
                self._succeeded(sent.warnings)
                pause = _SECONDS_BETWEEN_PUSHES
            if is_last:
                return
            self._closing.wait(pause)

    def _failed(self, failure: RewindError) -> None:
        health, now = self._health, time.monotonic()
        self._failure, health.is_down = failure, True
        is_news = health.warned_at is None or now - health.warned_at > _SECONDS_BETWEEN_WARNINGS
        if is_news and not self._closing.is_set():
            health.warned_at, health.owes_all_clear = now, True
            self._warn(f"The mirror is falling behind. {failure} The run goes on, and keeps trying.")

    def _succeeded(self, warnings: list[str]) -> None:
        for each in warnings:
            if each not in self._health.said:
                self._health.said.add(each)
                self._warn(f"About the mirror: {each}")
        self._failure, self._health.is_down = None, False
        if self._health.owes_all_clear:
            self._health.owes_all_clear = False
            self._warn(f"The mirror {self._url} has caught up.")

    def _warn(self, message: str) -> None:
        warn(self._name, message)
