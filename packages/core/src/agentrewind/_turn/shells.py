"""Brings a shell, and the processes that it starts, into the run. docs/adapters.md says which call fits which."""

import threading
from collections.abc import Mapping

from agentrewind._environment.processes.shell import Shell
from agentrewind._run import mirror_key
from agentrewind._run.live import LiveRun
from agentrewind._run.tolerance import tolerated
from agentrewind._sandbox.guest.command import Finished
from agentrewind._turn.scope import Scope
from agentrewind._turn.work import Work


class Shells:
    def __init__(self, run: LiveRun, work: Work, *, is_subagents: bool = False) -> None:
        self._run, self._work, self._is_subagents = run, work, is_subagents
        self._state = run.activity.shell

    def run(self, command: str, timeout: float, stop: threading.Event | None = None) -> Finished:
        """Run a command in the run's own persistent bash, which lacks the `withheld` variables."""
        self._work.begin_command()
        return self._run.activity.own_shell.execute(command, timeout, stop.is_set if stop else bool)

    def tracked(self, command: str) -> str:
        """For a harness that starts a shell for each command: the same, but what it starts is the run's."""
        self._work.begin_command()
        return self._run.activity.processes.marking() + command

    def using(self, shell: Shell, secrets: Mapping[str, str] | None = None) -> Scope[None]:
        """Around each command in the harness's own bash. `secrets` are variables that it sets along the way."""

        def prepare() -> None:
            self._work.begin_command()
            # The command may be the one that mends the cause, such as a full disk.
            with tolerated(self._run, "The shell's state could not be put back"):
                self._state.before(shell, secrets or {})

        def read_state(error: BaseException | None) -> None:
            import asyncio

            # A command that was cancelled is still running in its thread.
            if not isinstance(error, asyncio.CancelledError):
                with tolerated(self._run, "The shell's state could not be saved"):
                    self._state.after()

        def track() -> None:
            shell.start()
            shell.run(self.tracked(":"))

        # A subagent lives within one step, so its own shell has no state to go back to.
        return Scope(track) if self._is_subagents and shell != self._state.shell else Scope(prepare, read_state)

    def end_processes(self) -> None:
        """For a sandbox that ends with the turn. What changes in its mounts afterwards is then someone else's."""
        with self._work.lock, tolerated(self._run, "The run's processes could not be stopped"):
            if not (self._is_subagents or self._run.closed):
                self._run.activity.end_processes()

    def attach(self, shell: Shell, secrets: Mapping[str, str] | None = None) -> None:
        """Name a bash that has lasted since an earlier turn, or secrets that it has been given since `using` began."""
        if not self._is_subagents:
            self._state.attach(shell, secrets or {})

    def adopt(self, shell: Shell) -> None:
        """Name a bash that the harness has set up and cannot set up again. Its replacements get the same."""
        self._work.begin_command()
        # Otherwise it would count as part of the setup.
        shell.run(f"unset -v {mirror_key.VARIABLE}")
        self._state.adopt_prepared(shell)
