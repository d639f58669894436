"""Makes what deepagents' `execute` starts the run's."""

from typing import Any

from langgraph.prebuilt.tool_node import ToolCallRequest

from agentrewind.adapter import Turn
from agentrewind_langgraph._backends import SANDBOX, is_backend, routes_of_tool


def tracked(request: ToolCallRequest, turn: Turn) -> ToolCallRequest:
    call, command = request.tool_call, request.tool_call["args"].get("command")
    if _starts_shells(request.tool) and command and isinstance(command, str):
        arguments = call["args"] | {"command": turn.shells.tracked(command)}
        request = request.override(tool_call={**call, "args": arguments})
    return request


def _starts_shells(tool: Any) -> bool:
    """Whether it is deepagents' `execute`, with a fresh shell for each command."""
    return getattr(tool, "name", None) == "execute" and is_backend(dict(routes_of_tool(tool)).get("/"), SANDBOX)
