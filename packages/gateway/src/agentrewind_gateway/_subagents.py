"""Knows whether any of the client's subagents is at work."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field

_SECONDS_OF_SILENCE = 60
"""After that, with no command running, a subagent that had calls to run has been stopped."""


@dataclass
class _Subagent:
    requests: int = 0
    calls: Collection[str] = ()
    last_sign: float = field(default_factory=time.monotonic)


class Subagents:
    def __init__(self) -> None:
        self._known: dict[str, _Subagent] = {}

    @property
    def are_at_work(self) -> bool:
        return bool(self._known)

    def asks(self, name: str) -> Collection[str]:
        """Gives the calls that it has thereby answered."""
        subagent = self._known.setdefault(name, _Subagent())
        calls, subagent.calls = subagent.calls, ()
        subagent.requests += 1
        return calls

    def runs(self, name: str, calls: Collection[str]) -> None:
        self._known[name].calls = calls

    def has_reply(self, name: str) -> None:
        subagent = self._known[name]
        subagent.requests, subagent.last_sign = subagent.requests - 1, time.monotonic()
        if not (subagent.requests or subagent.calls):
            del self._known[name]

    def forget_stopped(self, words: Collection[object]) -> list[str]:
        """Those that a call with these arguments has stopped. Gives their calls."""
        named = [name for name in self._known if {*re.split("[ /]", name), *name.split()} & {*map(str, words)}]
        return [call for name in named if not self._known[name].requests for call in self._known.pop(name).calls]

    def forget_silent(self, *, has_commands: bool = False, at_once: bool = False) -> list[str]:
        """Gives their calls."""
        now, calls = time.monotonic(), list[str]()
        for name, subagent in list(self._known.items()):
            subagent.last_sign = now if has_commands else subagent.last_sign
            if not subagent.requests and (at_once or now - subagent.last_sign > _SECONDS_OF_SILENCE):
                calls += self._known.pop(name).calls
        return calls
