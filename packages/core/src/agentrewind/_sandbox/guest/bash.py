"""A bash that lasts from one command to the next."""

import os
import shlex
import signal
import subprocess
from collections.abc import Collection
from contextlib import suppress

from agentrewind._sandbox.guest.output import Output, readable

# Commands print to 217, and their exit codes go to 218. The shell's own chatter, as under `set -x`, goes nowhere.
_SETUP = "exec 217>&1 218>&2 >/dev/null 2>&1; shopt -s expand_aliases\n"
# Through `eval`, a syntax error cannot end the shell or swallow the next line.
_COMMAND = '\\builtin eval -- {} </dev/null >&217 2>&1 217>&- 218>&-\n\\builtin echo "$?" >&218\n'


class Bash:
    def __init__(self, directory: str, withheld: "Collection[str]") -> None:
        self._process = subprocess.Popen(
            ["bash", "--noprofile", "--norc"],
            cwd=directory if os.path.isdir(directory) else "/",
            env={name: value for name, value in os.environ.items() if name not in withheld},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._input, self._codes = self._process.stdin, self._process.stderr
        self._output = Output(self._process.stdout)
        self._heard = b""
        self._write(_SETUP)

    def is_running(self) -> bool:
        return self._process.poll() is None

    def send(self, command: str) -> None:
        self._write(_COMMAND.format(shlex.quote(command)))

    def wait(self, seconds: float) -> "int | None":
        """The command's exit code, or the shell's if the command ended it."""
        if readable(self._codes, seconds):
            data = os.read(self._codes.fileno(), 4096)
            *lines, self._heard = (self._heard + data).split(b"\n")
            # Before the setup, bash may have warned about a locale.
            for line in filter(bytes.isdigit, lines):
                return int(line)
            if not data:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(seconds)
        code = self._process.poll()
        return code if code is None or code >= 0 else 128 - code

    def output(self) -> str:
        return self._output.take()

    def kill_group(self) -> None:
        """Takes the background jobs of earlier commands too."""
        if self.is_running():
            os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._input.close()
        self._codes.close()
        self._output.close()

    def _write(self, text: str) -> None:
        with suppress(BrokenPipeError):
            self._input.write(text.encode(errors="surrogateescape"))
            self._input.flush()
