"""The tools of LangChain and deepagents that run commands: each is covered in full, or refused."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from langchain.agents.middleware import HostExecutionPolicy, ShellToolMiddleware
from langgraph.prebuilt.tool_node import ToolCallRequest

from agentrewind import RewindError
from agentrewind.adapter import Turn
from agentrewind.docker import Container
from agentrewind_langgraph._internals import SessionShell, ShellSettings, maker_of
from agentrewind_langgraph._settings import Place

_INSTEAD = "Use RewindMiddleware(workspace, shell=True), whose workspace may be an agentrewind.docker.Container."


def covering(request: ToolCallRequest, turn: Turn) -> tuple[ToolCallRequest, Any]:
    """Makes a command's work the run's. Gives the request to run, and a scope for `with` or `async with` around it."""
    if isinstance(maker := maker_of(request.tool), ShellToolMiddleware):
        return request, turn.shells.using(SessionShell.of(maker, request.state))
    call, command = request.tool_call, request.tool_call["args"].get("command")
    if _starts_local_shells(request.tool) and command and isinstance(command, str):
        arguments = call["args"] | {"command": turn.shells.tracked(command)}
        request = request.override(tool_call={**call, "args": arguments})
    return request, nullcontext()


def require_covered(tools: Iterable[Any], workspace: Place, *, has_middleware: bool) -> None:
    for tool in tools:
        if isinstance(maker := maker_of(tool), ShellToolMiddleware):
            _require_session(ShellSettings.of(maker), workspace, has_middleware)
        for backend in _backends(tool):
            if _is(backend, "LocalShellBackend"):
                _require_inside("LocalShellBackend", "root_dir", backend.cwd, workspace)
            elif _is(backend, "protocol.SandboxBackendProtocol"):
                raise RewindError(
                    f"{type(backend).__name__} keeps the agent's files and processes in a sandbox that a rewind "
                    f"cannot reach, so only the conversation would go back. {_INSTEAD}"
                )


def _require_session(shell: ShellSettings, workspace: Place, has_middleware: bool) -> None:
    if not isinstance(shell.policy, HostExecutionPolicy):
        raise RewindError(
            f"ShellToolMiddleware with {type(shell.policy).__name__} runs commands where a rewind cannot follow them, "
            f"so part of their work would stay. {_INSTEAD}"
        )
    if not has_middleware:
        raise RewindError("`rewindable` cannot restore ShellToolMiddleware's shell. Give the agent RewindMiddleware.")
    if os.path.basename(shell.program) != "bash":
        raise RewindError(f"Only the state of bash can be rewound, not of {shell.program}. Leave out `shell_command`.")
    _require_inside("ShellToolMiddleware", "workspace_root", shell.root, workspace)


def _require_inside(what: str, argument: str, root: Path | None, workspace: Place) -> None:
    if isinstance(workspace, Container):
        raise RewindError(f"{what} runs commands on this machine, but the workspace is a container. {_INSTEAD}")
    if root is None or not root.resolve().is_relative_to(workspace):
        raise RewindError(
            f"{what} works in {root or 'a temporary directory'}, which a rewind of {workspace} would not restore. "
            f"Set its `{argument}` to the workspace."
        )


def _starts_local_shells(tool: Any) -> bool:
    """Whether it is deepagents' `execute`, with a fresh shell on this machine for each command."""
    return getattr(tool, "name", None) == "execute" and any(_is(each, "LocalShellBackend") for each in _backends(tool))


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
