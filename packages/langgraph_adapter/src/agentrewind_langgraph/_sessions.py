"""The persistent shell of `ShellToolMiddleware`: it is covered in full, or refused."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

from langchain.agents.middleware import DockerExecutionPolicy, HostExecutionPolicy, ShellToolMiddleware
from langgraph.prebuilt.tool_node import ToolCallRequest

from agentrewind import RewindError
from agentrewind.adapter import Turn, move, saved_run
from agentrewind.docker import Container
from agentrewind_langgraph import _docker_policy
from agentrewind_langgraph._backends import SANDBOX, is_backend, routes_of_tool
from agentrewind_langgraph._docker_policy import InContainer
from agentrewind_langgraph._file_tools import INSTEAD, require_inside
from agentrewind_langgraph._internals.graphs import maker_of
from agentrewind_langgraph._internals.shell_sessions import SessionShell, ShellSettings, using_policy
from agentrewind_langgraph._places import Place
from agentrewind_langgraph._settings import Settings


class Sessions:
    """Those of one invocation."""

    def __init__(self, tools: Sequence[Any], place: Place, *, has_middleware: bool) -> None:
        self._place, self._exits = place, ExitStack()
        self._in_docker: Any = None
        makers = [maker for maker in map(maker_of, tools) if isinstance(maker, ShellToolMiddleware)]
        for maker in makers:
            _require_covered(shell := ShellSettings.of(maker), place, has_middleware)
            if isinstance(shell.policy, DockerExecutionPolicy):
                self._in_docker = maker
        backends = (backend for tool in tools for prefix, backend in routes_of_tool(tool) if prefix == "/")
        if self._in_docker and (len(makers) > 1 or any(is_backend(each, SANDBOX) for each in backends)):
            raise RewindError(
                "The agent has another shell beside the one in DockerExecutionPolicy's container, and a rewind can "
                "follow only one of them. Leave one out."
            )

    def workspace(self, run: str, settings: Settings) -> Place:
        """What to open the run on. In Docker that is this turn's container, which gets the last one's files."""
        if not self._in_docker:
            return self._place
        shell = ShellSettings.of(self._in_docker)
        assert shell.root and isinstance(shell.policy, DockerExecutionPolicy)
        if isinstance(shell.policy, InContainer):
            # Another turn has it: a parent's, or else one for which this is about to be refused.
            return Container(shell.policy.container, workdir=str(shell.root))
        saved = saved_run(run, settings.store)
        image = saved.image if saved else None
        started = _docker_policy.container(shell.policy, image, shell.root, shell.env, shell.command)
        container = self._exits.enter_context(started)
        # With replicas the core does that, once it has the claim and the latest files.
        if saved and not (settings.config or saved.config).replicas:
            move(run, container, settings.store)
        self._exits.enter_context(using_policy(self._in_docker, InContainer.like(shell.policy, container)))
        return Container(container, workdir=str(shell.root))

    def around(self, request: ToolCallRequest, turn: Turn) -> Any:
        """A scope for `with` or `async with` around a tool."""
        if isinstance(maker := maker_of(request.tool), ShellToolMiddleware):
            if (shell := SessionShell.of(maker, request.state)).had_ended:
                self._exits.callback(shell.stop)
            return turn.shells.using(shell)
        return nullcontext()

    def before_closing(self, turn: Turn) -> None:
        if self._in_docker:
            turn.shells.end_processes()

    def close(self) -> None:
        """Call once the turn has closed, or has failed to open."""
        self._exits.close()


def _require_covered(shell: ShellSettings, workspace: Place, has_middleware: bool) -> None:
    is_docker = isinstance(shell.policy, DockerExecutionPolicy) and os.path.basename(shell.policy.binary) == "docker"
    if not (is_docker or isinstance(shell.policy, HostExecutionPolicy)):
        raise RewindError(
            f"ShellToolMiddleware with {type(shell.policy).__name__} runs commands where a rewind cannot follow them, "
            f"so part of their work would stay. {INSTEAD}"
        )
    if not has_middleware:
        raise RewindError("`rewindable` cannot restore ShellToolMiddleware's shell. Give the agent RewindMiddleware.")
    if os.path.basename(program := shell.command[0]) != "bash":
        raise RewindError(f"Only the state of bash can be rewound, not of {program}. Leave out `shell_command`.")
    if is_docker and not (shell.root and shell.root.is_absolute() and str(shell.root.resolve()) == workspace):
        raise RewindError(
            "DockerExecutionPolicy starts a container of its own, and mounts only `workspace_root`. Give "
            "ShellToolMiddleware and RewindMiddleware the same directory, by its absolute path."
        )
    require_inside("ShellToolMiddleware", "workspace_root", shell.root, workspace)
