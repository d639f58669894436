"""The tools of LangChain and deepagents that run commands: each is covered in full, or refused."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langchain.agents.middleware import HostExecutionPolicy, ShellToolMiddleware

from agentrewind import RewindError
from agentrewind.docker import Container
from agentrewind_langgraph._internals import ShellInternals, maker_of
from agentrewind_langgraph._settings import Place

_INSTEAD = "Use RewindMiddleware(workspace, shell=True), whose workspace may be an agentrewind.docker.Container."
_SECONDS_FOR_A_SCRIPT = 30


@dataclass
class SessionShell:
    """The shell of a `ShellToolMiddleware`, as the core needs it."""

    internals: ShellInternals

    def run(self, script: str) -> None:
        # It raises once a command has ended the shell.
        with suppress(RuntimeError):
            self.internals.session.execute(script, timeout=_SECONDS_FOR_A_SCRIPT)

    def stop(self) -> None:
        self.internals.stop()

    def start(self) -> None:
        if not self.internals.is_running:
            self.internals.start()


def session_shell(tool: Any, state: Any) -> SessionShell | None:
    maker = maker_of(tool)
    return SessionShell(ShellInternals.of(maker, state)) if isinstance(maker, ShellToolMiddleware) else None


def starts_local_shells(tool: Any) -> bool:
    """Whether it is deepagents' `execute`, with a fresh shell on this machine for each command."""
    return getattr(tool, "name", None) == "execute" and any(_is(each, "LocalShellBackend") for each in _backends(tool))


def require_covered(tools: Iterable[Any], workspace: Place, *, has_middleware: bool = True) -> None:
    for tool in tools:
        if isinstance(maker := maker_of(tool), ShellToolMiddleware):
            _require_session(maker, workspace, has_middleware)
        for backend in _backends(tool):
            if _is(backend, "LocalShellBackend"):
                _require_inside("LocalShellBackend", "root_dir", backend.cwd, workspace)
            elif _is(backend, "protocol.SandboxBackendProtocol"):
                raise RewindError(
                    f"{type(backend).__name__} keeps the agent's files and processes in a sandbox that a rewind "
                    f"cannot reach, so only the conversation would go back. {_INSTEAD}"
                )


def _require_session(middleware: Any, workspace: Place, has_middleware: bool) -> None:
    policy, root, program = ShellInternals.settings(middleware)
    if not isinstance(policy, HostExecutionPolicy):
        raise RewindError(
            f"ShellToolMiddleware with {type(policy).__name__} runs commands where a rewind cannot follow them, "
            f"so part of their work would stay. {_INSTEAD}"
        )
    if not has_middleware:
        raise RewindError("`rewindable` cannot restore ShellToolMiddleware's shell. Give the agent RewindMiddleware.")
    if os.path.basename(program) != "bash":
        raise RewindError(f"Only the state of bash can be rewound, not of {program}. Leave out `shell_command`.")
    _require_inside("ShellToolMiddleware", "workspace_root", root, workspace)


def _require_inside(what: str, argument: str, root: Path | None, workspace: Place) -> None:
    if isinstance(workspace, Container):
        raise RewindError(f"{what} runs commands on this machine, but the workspace is a container. {_INSTEAD}")
    if root is None or not root.resolve().is_relative_to(workspace):
        raise RewindError(
            f"{what} works in {root or 'a temporary directory'}, which a rewind of {workspace} would not restore. "
            f"Set its `{argument}` to the workspace."
        )


def _backends(tool: Any) -> Iterator[Any]:
    waiting: list[Any] = [getattr(maker_of(tool), "backend", None)]
    while waiting:
        if _is(backend := waiting.pop(), "CompositeBackend"):
            waiting += [backend.default, *backend.routes.values()]
        elif backend is not None:
            yield backend


def _is(backend: Any, name: str) -> bool:
    """deepagents is optional, and is loaded by the time that one of its backends exists."""
    module, _, kind = f"deepagents.backends.{name}".rpartition(".")
    return isinstance(backend, getattr(sys.modules.get(module), kind, ()))
