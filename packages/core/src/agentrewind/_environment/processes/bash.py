"""The run's own persistent bash, for a harness that has none."""

import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from agentrewind._environment.processes.commands import wait
from agentrewind._environment.processes.processes import Processes, identity
from agentrewind._environment.processes.shell import ShellPart
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.bash import Bash
from agentrewind._sandbox.guest.command import Finished
from agentrewind._sandbox.guest.stopping import Newcomers
from agentrewind._sandbox.sandbox import Sandbox, SandboxLost
from agentrewind._text import clip

_SECONDS_FOR_A_SCRIPT = 10


class OwnShell:
    def __init__(self, sandbox: Sandbox, processes: Processes, part: ShellPart, withheld: Collection[str]) -> None:
        self._sandbox = sandbox
        self._processes = processes
        self._part = part
        self._withheld = list(withheld)
        self._bash: Bash | None = None
        self._lock = threading.RLock()
        self._closed = False

    def execute(self, command: str, timeout: float, stopped: Callable[[], bool]) -> Finished:
        """One at a time. A command that ends the shell or is stopped leaves its state as it was."""
        require_runnable(command, timeout)
        with self._lock:
            if self._closed:
                raise RewindError("The run is closed. Open it again.")
            if self._part.shell is self and not self._is_running():
                self.stop()
            self._part.before(self, {})
            try:
                return self._execute(command, timeout, lambda: self._closed or stopped())
            except SandboxLost as error:
                raise RewindError(f"{error} The command may not have finished. Run it again.") from error
            finally:
                self._part.after()

    def run(self, script: str) -> None:
        if self._bash and self._is_running():
            self._bash.send(script)
            if wait(self._bash.wait, _SECONDS_FOR_A_SCRIPT) is None:
                self.stop()

    def start(self) -> None:
        if not self._is_running():
            self.stop()
            try:
                self._bash = self._sandbox.load(Bash, self._sandbox.directory, self._withheld)
            except OSError as error:
                raise RewindError(f"Cannot start bash: {error.strerror}. Install it, or rewind.") from error

    def stop(self) -> None:
        bash, self._bash = self._bash, None
        if bash:
            bash.close()
            self._part.forget_shell()

    def close(self) -> None:
        """Also stops a command that another thread is waiting for."""
        self._closed = True
        with self._lock:
            self.stop()

    def _execute(self, command: str, timeout: float, stopped: Callable[[], bool]) -> Finished:
        if not (bash := self._bash):
            raise RewindError("The shell did not answer as it started. Look at what BASH_ENV makes it run.")
        earlier = {identity(each) for each in self._part.other_processes()}
        code = None
        try:
            bash.send(command)
            code = wait(bash.wait, timeout, stopped)
            return Finished(code, bash.output())
        finally:
            if code is None:
                if self._processes.boot is None:
                    bash.kill_group()
                self.stop()
                self._processes.stop(Newcomers(earlier, listings=0), grace=0)

    def _is_running(self) -> bool:
        with suppress(SandboxLost):
            return bool(self._bash and self._bash.is_running())
        return False


def require_runnable(command: object, timeout: object) -> None:
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise RewindError(f"`timeout` must be a positive number of seconds, not {clip(repr(timeout), 40)}.")
    with suppress(UnicodeError):
        if isinstance(command, str) and b"\0" not in command.encode(errors="surrogateescape"):
            return
    raise RewindError(f"{clip(repr(command), 80)} is not a command. Give text without NUL characters.")
