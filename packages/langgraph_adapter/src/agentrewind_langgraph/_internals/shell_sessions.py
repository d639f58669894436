"""The inside of `ShellToolMiddleware`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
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
    command: Sequence[str]
    env: Mapping[str, str]

    @classmethod
    def of(cls, middleware: Any) -> Self:
        require_private_api(TESTED, "_execution_policy", "_workspace_root", "_shell_command", of=middleware)
        require_private_api(TESTED, "_get_or_create_resources", "_run_startup_commands", "_environment", of=middleware)
        command, env = middleware._shell_command, middleware._environment or {}
        return cls(middleware._execution_policy, middleware._workspace_root, command, env)


@contextmanager
def using_policy(middleware: Any, policy: object) -> Iterator[None]:
    own, middleware._execution_policy = middleware._execution_policy, policy
    try:
        yield
    finally:
        middleware._execution_policy = own


@dataclass
class SessionShell:
    """A session of a `ShellToolMiddleware`, as the core needs a shell."""

    middleware: Any
    resources: Any
    """The session ends when this is collected."""
    had_ended: bool
    """The middleware ends it when the agent stops, and the agent goes on if a check then fails."""

    @classmethod
    def of(cls, middleware: Any, state: Any) -> Self:
        """After an interrupt the state has no session. This adds the one that the tool is about to use."""
        resources = middleware._get_or_create_resources(state)
        require_private_api(
            TESTED, "session._process", "session._policy", "policy.termination_timeout", "finalizer", of=resources
        )
        shell = cls(middleware, resources, not resources.finalizer.alive)
        if resources.session._policy is not middleware._execution_policy:
            # It began before the turn did, in another container than the turn's.
            shell.stop()
            resources.session._policy = middleware._execution_policy
        return shell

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
