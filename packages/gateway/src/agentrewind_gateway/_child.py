"""Runs the command as if the shell had: with the terminal, the signals and the other open files."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NoReturn

from agentrewind import RewindError

_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def run(command: Sequence[str], variables: Mapping[str, str], started: Callable[[int], None]) -> int:
    """Gives its exit code, or minus the signal that ended it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        # The terminal has sent its own to both of us.
        if not child:
            early.append(number)
        elif child.returncode is None and not (number in _FROM_THE_KEYBOARD and _has_terminal()):
            os.kill(child.pid, number)

    with _handled(pass_on):
        try:
            child = subprocess.Popen(command, env=variables, close_fds=False)
        except OSError as error:
            raise RewindError(f"{command[0]} could not be started: {error.strerror}.") from error
        started(child.pid)
        for number in early:
            os.kill(child.pid, number)
        while os.WIFSTOPPED(status := os.waitpid(child.pid, os.WUNTRACED)[1]):
            # A full-screen program reads Ctrl-Z and stops itself, but the shell is waiting for us.
            if _has_terminal():
                os.kill(os.getpid(), signal.SIGTSTP)
                os.kill(child.pid, signal.SIGCONT)
        child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode


def exit_as(code: int) -> NoReturn:
    """A shell's loop stops only for a command that the signal itself ended."""
    if code < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)


@contextmanager
def _handled(handler: Callable[[int, object], None]) -> Iterator[None]:
    """One that is ignored, as under `nohup`, stays so for the command too."""
    earlier = {each: signal.signal(each, handler) for each in _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)


def _has_terminal() -> bool:
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
