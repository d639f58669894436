"""Runs a command in a fresh bash, with bounds on its time and output."""

import subprocess
import time
from collections.abc import Callable
from contextlib import closing

from agentrewind._sandbox.guest.command import Command, Finished
from agentrewind._sandbox.sandbox import Sandbox

NOT_STARTED = (OSError, ValueError, subprocess.SubprocessError)
_SECONDS_BETWEEN_LOOKS, _MOST_SECONDS_BETWEEN_LOOKS = 0.05, 2


def wait(poll: Callable[[float], int | None], timeout: float, stopped: Callable[[], bool] = bool) -> int | None:
    """In short calls, so that the connection to a container stays free."""
    asked, seconds = time.monotonic(), _SECONDS_BETWEEN_LOOKS
    deadline = asked + timeout
    while (code := poll(seconds)) is None and (now := time.monotonic()) < deadline and not stopped():
        # Where a call starts a process or crosses a network, calls must not take more than a tenth of the time.
        worthwhile = min(10 * (now - asked - seconds), deadline - now, _MOST_SECONDS_BETWEEN_LOOKS)
        asked, seconds = now, max(worthwhile, _SECONDS_BETWEEN_LOOKS)
    return code


def with_ending(finished: Finished, timeout: float) -> str:
    ending = f"Stopped after {timeout:g} s." if finished.exit_code is None else f"Exit code {finished.exit_code}."
    return f"{finished.output.rstrip()}\n{ending}".lstrip()


def launch(sandbox: Sandbox, command: str, user: str | None) -> Command:
    load = sandbox.load_as_root if user else sandbox.load
    variables: dict[str, str | None] = {**sandbox.variables, **dict.fromkeys(sandbox.withheld)}
    return load(Command, sandbox.confined(command), sandbox.directory, user, variables)


def execute(
    sandbox: Sandbox, command: str, timeout: float, user: str | None = None, stopped: Callable[[], bool] = bool
) -> Finished:
    try:
        started = launch(sandbox, command, user)
    except NOT_STARTED as error:
        return Finished(127, f"The command could not be started: {error}")
    with closing(started):
        return Finished(wait(started.wait, timeout, stopped), started.output())
