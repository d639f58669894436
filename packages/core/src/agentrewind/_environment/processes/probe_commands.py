"""Runs the command of a probe, and ends all that it started."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress

from agentrewind._environment.processes import commands
from agentrewind._environment.processes.processes import Processes
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.command import MIRROR_KEY, Command, Finished
from agentrewind._sandbox.guest.stopping import Matching
from agentrewind._sandbox.sandbox import Sandbox


def stop_leftovers(sandbox: Sandbox, owner: Sequence[str]) -> None:
    """For a probe whose own process was killed."""
    with closing(Commands(sandbox, owner)) as left:
        left.stop()


class Commands:
    """Their processes carry a mark of their own, and so are never taken for the run's."""

    def __init__(self, sandbox: Sandbox, owner: Sequence[str], withheld: Collection[str] = ()) -> None:
        self.launcher: Sequence[str] = ()
        """The words to put before each."""
        self._sandbox = sandbox
        self._processes = Processes(sandbox, ["probe", *owner], {*withheld, MIRROR_KEY})

    def close(self) -> None:
        self._processes.close()

    def stop(self) -> None:
        self._processes.doubt()
        self._processes.stop(Matching(), grace=0)

    def execute(self, script: str, timeout: float, stopped: Callable[[], bool] = bool) -> Finished:
        try:
            finished = commands.execute(self._sandbox, self._wrapped(script), timeout, stopped=stopped)
        finally:
            self.stop()
        return finished if finished.exit_code is None else finished._replace(exit_code=_as_in_bash(finished.exit_code))

    def attached(self, script: str) -> int:
        """With this process's own input and output. In a container it gets no input, and has one output."""
        try:
            return _as_in_bash((self._inheriting if self._sandbox.is_local else self._relaying)(self._wrapped(script)))
        except commands.NOT_STARTED as error:
            raise RewindError(f"The command could not be started: {error}.") from error
        finally:
            self.stop()

    def _wrapped(self, script: str) -> str:
        launched = f"exec {shlex.join([*self.launcher, 'bash', '-c', script])}"
        return self._processes.marking() + launched

    def _inheriting(self, script: str) -> int:
        with subprocess.Popen(["bash", "-c", script], cwd=self._sandbox.directory) as process:
            try:
                return process.wait()
            finally:
                process.kill()

    def _relaying(self, script: str) -> int:
        sandbox = self._sandbox
        with closing(sandbox.load(Command, script, sandbox.directory, None, dict(sandbox.variables), True)) as command:

            def poll(seconds: float) -> int | None:
                code = command.wait(seconds)
                with suppress(BrokenPipeError):
                    sys.stdout.buffer.write(command.raw_output())
                    sys.stdout.buffer.flush()
                return code

            return commands.wait(poll, float("inf")) or 0


def _as_in_bash(code: int) -> int:
    """Python gives a signal as a negative number."""
    return 128 - code if code < 0 else code
