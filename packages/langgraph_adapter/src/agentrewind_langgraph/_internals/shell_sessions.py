"""The inside of `ShellToolMiddleware`."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from agentrewind.adapter import require_private_api
from agentrewind_langgraph._internals import TESTED


@dataclass(frozen=True)
class ShellSettings:
    """How a `ShellToolMiddleware` was set up."""

    policy: object
    root: Path | None
    program: str

    @classmethod
    def of(cls, middleware: Any) -> Self:
        require_private_api(TESTED, "_execution_policy", "_workspace_root", "_shell_command", of=middleware)
        require_private_api(TESTED, "_get_or_create_resources", "_run_startup_commands", of=middleware)
        return cls(middleware._execution_policy, middleware._workspace_root, middleware._shell_command[0])


@dataclass
class SessionShell:
    """A session of a `ShellToolMiddleware`, as the core needs a shell."""

    middleware: Any
    resources: Any
    """The session ends when this is collected."""

    @classmethod
    def of(cls, middleware: Any, state: Any) -> Self:
        """After an interrupt the state has no session. This adds the one that the tool is about to use."""
        resources = middleware._get_or_create_resources(state)
        require_private_api(TESTED, "session._process", "policy.termination_timeout", of=resources)
        return cls(middleware, resources)

    def run(self, script: str) -> None:
        # It raises once a command has ended the shell.
        with suppress(RuntimeError):
            self.resources.session.execute(script, timeout=30)

    def start(self) -> None:
        session = self.resources.session
        if session._process is None or session._process.poll() is not None:
            session.start()
            self.middleware._run_startup_commands(session)

    def stop(self) -> None:
        self.resources.session.stop(self.resources.policy.termination_timeout)
