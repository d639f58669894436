"""The state of a persistent bash, as a part. It outlives the shell, and is put into whichever comes next."""

import threading
from collections.abc import Mapping
from contextlib import closing
from typing import Protocol

from agentrewind._environment.processes import shell_state
from agentrewind._environment.processes.processes import Processes
from agentrewind._environment.processes.secrets import Secrets
from agentrewind._environment.processes.shell_state import Difference, Reading, Statements, quoted
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.mailbox import Mailbox
from agentrewind._sandbox.guest.processes import Process
from agentrewind._sandbox.guest.stopping import Matching
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._store.state import ShellState


class Shell(Protocol):
    """A harness's persistent bash, in the run's sandbox. Two that compare equal are the same one."""

    def run(self, script: str) -> None:
        """Run one short line in the shell itself, and wait for it. Do nothing if the shell is busy or has ended."""

    def stop(self) -> None:
        """End the shell, if possible without its background jobs."""

    def start(self) -> None:
        """Start it as the harness would, unless it is running."""


class ShellPart:
    name = "shell"

    def __init__(self, sandbox: Sandbox, processes: Processes, saved: ShellState) -> None:
        self.secrets = Secrets()
        self.shell: Shell | None = None
        self._state: Difference = saved.changes
        """What differs from the shell's start, as it was after the last command."""
        self._holder = saved.holder
        """The pid of the shell that is in that state."""
        self._pids = {self._holder}
        self._sandbox = sandbox
        self._processes = processes
        self._lock = threading.RLock()
        self._start: Statements | None = None
        self._setup: Statements | None = None
        """A start that the harness cannot make again. It holds secrets, so it stays in memory."""
        self._is_current = False
        self._commands = 0

    @property
    def state(self) -> ShellState:
        return ShellState(self._state, self._holder)

    @property
    def pids(self) -> list[int]:
        return list(filter(None, self._pids))

    def attach(self, shell: Shell, secrets: Mapping[str, str]) -> None:
        with self._lock:
            self.secrets.declare(secrets)
            if shell != self.shell:
                self.shell, self._start, self._is_current = shell, None, False

    def adopt_prepared(self, shell: Shell) -> None:
        with self._lock:
            self.attach(shell, {})
            if not (now := self._read(shell)):
                raise RewindError("The agent's shell does not answer, so its state cannot be saved. It must be bash.")
            self._setup = now.statements
            self._adopt(shell, now)

    def before(self, shell: Shell, secrets: Mapping[str, str]) -> None:
        with self._lock:
            self.attach(shell, secrets)
            if not self._is_current:
                self._prepare(shell)
            self._commands += 1

    def after(self) -> bool:
        """Whether the state could be read. If not, it stays as it was before the command."""
        with self._lock:
            self._commands = max(self._commands - 1, 0)
            if self._commands or not self.shell:
                return True
            self._is_current = False
            if not (now := self._read(self.shell)):
                return False
            if now.pid != self._holder and not self._is_marked(now):
                # The harness has replaced its shell, and the agent has been told so.
                self._state = {}
                self._adopt(self.shell, now)
            elif self._start is not None:
                changes = shell_state.difference(self._start, now.statements)
                injected = {f"variable {name}" for name in self.secrets.injected}
                self._state = {k: v and self.secrets.hide(v) for k, v in changes.items() if k not in injected}
                for name in self.secrets.injected & now.exported.keys():
                    self._state[f"variable {name}"] = self.secrets.export(name)
                self._is_current = True
            return True

    def other_processes(self) -> list[Process]:
        """The run's, without the shell itself."""
        return [each for each in self._processes.find() if each.pid not in self._pids]

    def kill_holder(self) -> None:
        """For a shell that no harness here can stop. It gets no time to end, as an interactive one ignores SIGTERM."""
        if self._holder is not None:
            self._processes.stop(Matching(pid=self._holder), 0)

    def forget_shell(self) -> None:
        """Call when the shell has ended, so that the next one is put into the state."""
        with self._lock:
            self._start, self._holder, self._is_current = None, None, False

    def reenter_directory(self) -> None:
        """Its working directory may have been removed and made again."""
        with self._lock:
            if self.shell and self._is_current:
                self._exchange(self.shell, '__ar=${OLDPWD-}; \\builtin cd -- "$PWD"; OLDPWD=$__ar')
            elif not self.shell:
                self.kill_holder()
                self.forget_shell()

    def capture(self) -> Difference:
        return self._state

    def check(self, state: Difference) -> None:
        pass

    def restore(self, state: Difference) -> None:
        self._state = state
        self.forget_shell()

    def _prepare(self, shell: Shell) -> None:
        shell.start()
        now = self._read(shell)
        if now and self._is_marked(now) and self._start is None:
            if now.pid == self._holder:
                # It has lasted since an earlier turn, so its start is all that the state does not mention.
                self._start = now.statements | dict.fromkeys(self._state, "unknown")
                self.secrets.suspect({k: v for k, v in now.exported.items() if f"variable {k}" not in self._state})
            else:
                shell.stop()
                shell.start()
                now = self._read(shell)
        if now and (self._start is None or (now.pid != self._holder and not self._is_marked(now))):
            self._adopt(shell, now)
        self._is_current = now is not None

    def _adopt(self, shell: Shell, fresh: Reading) -> None:
        if self._holder != fresh.pid:
            # One in tmux outlives a killed harness, and would count as a process of the run's for ever.
            self.kill_holder()
        self.secrets.suspect(fresh.exported)
        changes = {key: statement and self.secrets.reveal(statement) for key, statement in self._state.items()}
        start = self._setup or fresh.statements
        script = shell_state.replay(start, shell_state.difference(fresh.statements, start) | changes)
        self._exchange(shell, f"{self._processes.marking()}\n{script}")
        self._processes.doubt()
        self._pids.add(fresh.pid)
        self._start, self._holder, self._is_current = start, fresh.pid, True

    def _is_marked(self, reading: Reading) -> bool:
        return reading.mark == str(self._processes.mark)

    def _read(self, shell: Shell) -> Reading | None:
        return shell_state.parse(self._exchange(shell, shell_state.PROBE))

    def _exchange(self, shell: Shell, script: str) -> str:
        try:
            with closing(self._sandbox.load(Mailbox)) as mailbox:
                source, answer = map(quoted, mailbox.post(script.encode(errors="surrogateescape")))
                shell.run(f"{{ \\builtin . {source}; }} >|{answer} 2>/dev/null")
                return mailbox.collect().decode(errors="surrogateescape")
        except OSError as error:
            raise RewindError(f"Cannot reach the shell's state: {error}.") from error
