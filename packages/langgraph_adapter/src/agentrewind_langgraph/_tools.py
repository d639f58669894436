"""AgentRewind's tools as LangChain tools."""

import asyncio
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TypeGuard

from langchain_core.tools import BaseTool, ToolException

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import ConfigSource, ToolCall, tool_schemas
from agentrewind_langgraph._host import current_host
from agentrewind_langgraph._places import Workspace, known_before_the_turn
from agentrewind_langgraph._threads import in_thread

_call: ContextVar[ToolCall] = ContextVar("agentrewind_call")


class _Tool(BaseTool):
    """Its schema is plain JSON, so arguments reach the core unchecked and are refused in the core's words."""

    handle_tool_error: bool = True

    def run(self, tool_input: Any, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        _call.set(ToolCall(tool_call_id or "", self.name, tool_input))
        return super().run(tool_input, *args, tool_call_id=tool_call_id, **kwargs)

    async def arun(self, tool_input: Any, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        _call.set(ToolCall(tool_call_id or "", self.name, tool_input))
        return await super().arun(tool_input, *args, tool_call_id=tool_call_id, **kwargs)

    def _run(self, /, **_: Any) -> str:
        return self._answer(None)

    async def _arun(self, /, **_: Any) -> str:
        cancelled = threading.Event()
        try:
            return await in_thread(self._answer, cancelled)
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def _answer(self, cancelled: threading.Event | None) -> str:
        if (host := current_host()) is None:
            raise ToolException("Nothing was done: this graph has neither RewindMiddleware nor rewindable().")
        answer = host.answer(_call.get(), cancelled)
        if answer.failed:
            raise ToolException(answer.text)
        return answer.text


def rewind_tools(
    config: ConfigSource | None = None, *, shell: bool = False, workspace: Workspace | None = None
) -> list[BaseTool]:
    """Those that the config chooses, after `shell` if asked for. Any that cannot work in `workspace` is left out."""
    return [
        _Tool(name=each["name"], description=each["description"], args_schema=each["parameters"])
        for each in tool_schemas(config, shell=shell, workspace=known_before_the_turn(workspace))
    ]


def is_chosen_by_config(tool: object) -> TypeGuard[BaseTool]:
    return isinstance(tool, _Tool) and tool.name != "shell"


def require_agreement(tools: Iterable[Any], config: RewindConfig | None, workspace: Workspace) -> None:
    """A graph's tools are fixed, so the config could neither add one nor hide one that it refuses."""
    present = {tool.name for tool in tools if is_chosen_by_config(tool)}
    is_default = (config is None or config.tools is None) and present <= {tool.name for tool in rewind_tools()}
    # With none in sight, the graph calls them from a node of its own, or its model has none on purpose.
    if is_default or not present:
        return
    missing = {tool.name for tool in rewind_tools(config, workspace=workspace)} - present
    refused = present - {tool.name for tool in rewind_tools(config)}
    if missing or refused:
        fault = (
            f"lacks {min(missing)}, which the config offers"
            if missing
            else f"has {min(refused)}, which the config does not offer"
        )
        raise RewindError(f"The graph {fault}. Pass the same config to `rewind_tools` and to `rewindable`.")
