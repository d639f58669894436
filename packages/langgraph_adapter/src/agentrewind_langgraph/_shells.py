"""Makes what tools start and do the run's, through callbacks, so that no one sees a changed call."""

import asyncio
import os
from collections.abc import Callable
from typing import Any
from uuid import UUID

from langchain.agents.middleware import ShellToolMiddleware

from agentrewind.adapter import ToolCall, Turn
from agentrewind_langgraph._internals import executions
from agentrewind_langgraph._internals.graphs import calling_node, maker_of
from agentrewind_langgraph._internals.shell_sessions import SessionShell, ShellSettings
from agentrewind_langgraph._threads import BlockingCallbacks


class CommandMarks(BlockingCallbacks):
    """Marks the processes of deepagents' `execute`, which starts a fresh shell for each command."""

    prefix: str

    def __init__(self, turn: Callable[[], Turn], event_loop: asyncio.AbstractEventLoop | None) -> None:
        super().__init__(event_loop)
        self._turn = turn

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **kwargs: Any) -> None:
        if serialized.get("name") == "execute" and "command" in (kwargs.get("inputs") or ()):
            executions.wrap_backends()
            self.prefix = self._turn().shells.tracked("")
            executions.prefixes[run_id] = self


class ToolWatch(CommandMarks):
    """Around one tool of an agent with the middleware. It also hears of the tools of subagents that have none."""

    def __init__(self, turn: Turn, event_loop: asyncio.AbstractEventLoop | None, call: ToolCall) -> None:
        super().__init__(lambda: turn, event_loop)
        self._call = call

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        arguments = kwargs.get("inputs") or {"command": input_str}
        call = ToolCall(kwargs.get("tool_call_id") or "", serialized.get("name", ""), arguments)
        # The middleware has reported its own call, unless a later one has since put another tool in its place.
        if (call.id, call.tool) != (self._call.id, self._call.tool):
            with self._turn().tool(call):
                self._track_session(call.tool)
        super().on_tool_start(serialized, input_str, **kwargs)

    def _track_session(self, name: str) -> None:
        """A subagent lives within one step, so its shell has no state to go back to."""
        tools, read = calling_node()
        for tool in tools:
            maker = maker_of(tool) if tool.name == name else None
            if not isinstance(maker, ShellToolMiddleware):
                continue
            is_posix = os.path.basename(ShellSettings.of(maker).command[0]) in ("bash", "sh", "dash", "zsh")
            if is_posix and (state := read(["shell_session_resources"])):
                SessionShell.of(maker, state).run(self._turn().shells.tracked(":"))
