"""The two tools as LangChain tools, and how they find the turn that they are called in."""

import asyncio
from contextvars import ContextVar
from typing import Any, Protocol

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.runtime import get_runtime

from agentrewind.adapter import ConfigSource, ToolCall, tool_schemas


class Host(Protocol):
    """A turn, as seen from inside one of its tools."""

    @property
    def workspace(self) -> str: ...

    def acting(self, call: ToolCall) -> None: ...

    def answer(self, call: ToolCall) -> tuple[str, bool]: ...


tool_host: ContextVar[Host | None] = ContextVar("agentrewind_host", default=None)
_call: ContextVar[ToolCall] = ContextVar("agentrewind_call")


def current_host() -> Host | None:
    """Middleware sets it around each tool. A rewindable graph passes it down with its run control."""
    if host := tool_host.get():
        return host
    runtime = get_runtime() if var_child_runnable_config.get() else None
    return getattr(getattr(runtime, "control", None), "rewind_host", None)


class _Tool(BaseTool):
    """Its schema is plain JSON, so arguments reach the core unchecked and are refused in the core's words."""

    def run(self, tool_input: Any, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        _call.set(ToolCall(tool_call_id or "", self.name, tool_input))
        return super().run(tool_input, *args, tool_call_id=tool_call_id, **kwargs)

    async def arun(self, tool_input: Any, *args: Any, tool_call_id: str | None = None, **kwargs: Any) -> Any:
        _call.set(ToolCall(tool_call_id or "", self.name, tool_input))
        return await super().arun(tool_input, *args, tool_call_id=tool_call_id, **kwargs)

    def _run(self, /, **_: Any) -> str:
        if (host := current_host()) is None:
            raise ToolException("Nothing was rewound: this graph has neither RewindMiddleware nor rewindable().")
        text, failed = host.answer(_call.get())
        if failed:
            raise ToolException(text)
        return text

    async def _arun(self, /, **_: Any) -> str:
        return await asyncio.to_thread(self._run)


def rewind_tools(config: ConfigSource | None = None) -> list[BaseTool]:
    """`list_checkpoints` and `rewind`, for a rewindable graph. `config` matters only for `tool_descriptions`."""
    return [
        _Tool(
            name=each["name"], description=each["description"], args_schema=each["parameters"], handle_tool_error=True
        )
        for each in tool_schemas(config)
    ]
