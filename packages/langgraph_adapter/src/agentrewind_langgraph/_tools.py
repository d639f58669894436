"""AgentRewind's tools as LangChain tools."""

import asyncio
from contextvars import ContextVar
from typing import Any

from langchain_core.tools import BaseTool, ToolException

from agentrewind.adapter import ConfigSource, ToolCall, tool_schemas
from agentrewind_langgraph._host import current_host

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
        if (host := current_host()) is None:
            raise ToolException("Nothing was done: this graph has neither RewindMiddleware nor rewindable().")
        answer = host.answer(_call.get())
        if answer.failed:
            raise ToolException(answer.text)
        return answer.text

    async def _arun(self, /, **_: Any) -> str:
        return await asyncio.to_thread(self._run)


def rewind_tools(config: ConfigSource | None = None, *, shell: bool = False) -> list[BaseTool]:
    """`list_checkpoints` and `rewind`, after `shell` if asked for. `config` matters only for `tool_descriptions`."""
    return [
        _Tool(name=each["name"], description=each["description"], args_schema=each["parameters"])
        for each in tool_schemas(config, shell=shell)
    ]
