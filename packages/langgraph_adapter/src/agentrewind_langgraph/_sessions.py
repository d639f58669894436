"""The persistent shell of `ShellToolMiddleware`: it is covered in full, or refused."""

import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from langchain.agents.middleware import HostExecutionPolicy, ShellToolMiddleware
from langgraph.prebuilt.tool_node import ToolCallRequest

from agentrewind import RewindError
from agentrewind.adapter import Turn
from agentrewind_langgraph._file_tools import INSTEAD, require_inside
from agentrewind_langgraph._internals.graphs import maker_of
from agentrewind_langgraph._internals.shell_sessions import SessionShell, ShellSettings
from agentrewind_langgraph._places import Place


class Sessions:
    """Those of one invocation."""

    def __init__(self, tools: Iterable[Any], place: Place, *, has_middleware: bool) -> None:
        self._place = place
        for tool in tools:
            if isinstance(maker := maker_of(tool), ShellToolMiddleware):
                _require_covered(ShellSettings.of(maker), place, has_middleware)

    def workspace(self, run: str, store: str | None) -> Place:
        """What to open the run on."""
        return self._place

    def around(self, request: ToolCallRequest, turn: Turn) -> Any:
        """A scope for `with` or `async with` around a tool."""
        if isinstance(maker := maker_of(request.tool), ShellToolMiddleware):
            return turn.shells.using(SessionShell.of(maker, request.state))
        return nullcontext()

    def close(self) -> None:
        """Call once the turn has closed, or has failed to open."""


def _require_covered(shell: ShellSettings, workspace: Place, has_middleware: bool) -> None:
    if not isinstance(shell.policy, HostExecutionPolicy):
        raise RewindError(
            f"ShellToolMiddleware with {type(shell.policy).__name__} runs commands where a rewind cannot follow them, "
            f"so part of their work would stay. {INSTEAD}"
        )
    if not has_middleware:
        raise RewindError("`rewindable` cannot restore ShellToolMiddleware's shell. Give the agent RewindMiddleware.")
    if os.path.basename(shell.program) != "bash":
        raise RewindError(f"Only the state of bash can be rewound, not of {shell.program}. Leave out `shell_command`.")
    require_inside("ShellToolMiddleware", "workspace_root", shell.root, workspace)
