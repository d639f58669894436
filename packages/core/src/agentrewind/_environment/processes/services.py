"""The servers that a config declares. They run while the run is live."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from agentrewind._environment.processes.commands import NOT_STARTED, execute, launch
from agentrewind._environment.processes.processes import Processes, leaders
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.command import Command
from agentrewind._sandbox.guest.processes import Process
from agentrewind._sandbox.guest.stopping import Matching
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._text import clip

if TYPE_CHECKING:
    from agentrewind._config import Service

_SECONDS_BETWEEN_TRIES = 0.05
_SECONDS_FOR_STRAYS = 5


class Services:
    def __init__(self, sandbox: Sandbox, processes: Processes, declared: Sequence["Service"]) -> None:
        self.wanted = False
        """Whether they should be running. A rewind from the command line starts none."""
        self._sandbox = sandbox
        self._processes = processes
        self._declared = dict(enumerate(declared, 1))
        self._started: dict[int, Command] = {}

    def start(self) -> list[str]:
        """Start, in order, those that this process has not. Returns a sentence for each that failed."""
        failures = []
        for tag, service in self._declared.items():
            if self.wanted and tag not in self._started:
                try:
                    self._start(tag, service)
                except RewindError as error:
                    failures.append(f"The service `{clip(service.name, 80)}` is not running. {error}")
                    self._stop(tag)
        return failures

    def stop(self, found: list[Process] | None = None) -> None:
        """Also those that a killed process has left behind. `found` is a recent listing of the run's processes."""
        found = self._processes.find() if found is None else found
        for tag in sorted({*self._started, *(each.tag for each in found if each.tag)}, reverse=True):
            self._stop(tag)

    def _start(self, tag: int, service: "Service") -> None:
        if self._processes.boot is None:
            raise RewindError("Services need Linux. Use a container as the workspace.")
        deadline = time.monotonic() + service.timeout
        script = f"{self._processes.marking(tag)}echo\n{service.start}"
        try:
            self._started[tag] = command = launch(self._sandbox, script, service.user)
        except KeyError:
            raise RewindError(f"There is no user called {service.user}.") from None
        except NOT_STARTED as error:
            hint = " Only root can set `user`." if service.user else ""
            raise RewindError(f"It could not be started: {error}{hint}") from error
        said = ""
        while True:
            code = command.wait(_SECONDS_BETWEEN_TRIES)
            # The `echo` shows that it has taken the mark.
            said = (said + command.output())[-2_000:]
            self._processes.doubt()
            if code:
                raise RewindError(f"It ended with exit code {code}. {clip(said, 400)}".strip())
            ready = self._run(service, service.ready, deadline - time.monotonic()) if said else None
            if said and code == 0 and not self._of(tag):
                raise RewindError(
                    "Its `start` command left no process that can be followed. Run the server in the foreground, "
                    f"and set `user` in place of su or sudo. {clip(said, 400)}".strip()
                )
            if ready == 0 and self._of(tag):
                return
            if time.monotonic() > deadline:
                raise RewindError(f"It was not ready after {service.timeout:g} s. {clip(said, 400)}".strip())

    def _stop(self, tag: int) -> None:
        service, running = self._declared.get(tag), self._of(tag)
        if service and running:
            self._run(service, service.stop, service.timeout)
        grace = service.timeout if service else _SECONDS_FOR_STRAYS
        running += self._processes.stop(Matching(tag=tag), grace).stopped
        if command := self._started.pop(tag, None):
            with suppress(OSError):
                command.close()
        self._processes.wait_until_reaped(leaders(running))

    def _run(self, service: "Service", command: str | None, timeout: float) -> int | None:
        return execute(self._sandbox, command, max(timeout, 1), user=service.user).exit_code if command else 0

    def _of(self, tag: int) -> list[Process]:
        return [each for each in self._processes.find() if each.tag == tag]
