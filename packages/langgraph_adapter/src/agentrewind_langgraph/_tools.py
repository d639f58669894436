"""AgentRewind's tools as LangChain tools, and how they find the turn that they are called in."""

import asyncio
import threading
from contextvars import ContextVar
from typing import Any, Protocol

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.runtime import get_runtime

from agentrewind.adapter import ConfigSource, Recovery, ToolCall, tool_schemas


class Host(Protocol):
    """A turn, as seen from inside one of its tools."""

    @property
    def workspace(self) -> str: ...

    @property
    def recovery(self) -> Recovery: ...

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
        text, failed = self._answer(host)
        if failed:
            raise ToolException(text)
        return text

    def _answer(self, host: Host) -> tuple[str, bool]:
        return host.answer(_call.get())

    async def _arun(self, /, **_: Any) -> str:
        return await asyncio.to_thread(self._run)


class _Shell(_Tool):
    stop: threading.Event | None = None

    def _answer(self, host: Host) -> tuple[str, bool]:
        answer = host.recovery.answer_shell(_call.get(), self.stop)
        if self.stop and self.stop.is_set():
            raise KeyboardInterrupt
        return answer


def _fields(schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": schema["name"], "description": schema["description"], "args_schema": schema["parameters"]}


def shell_tool(stop: threading.Event | None = None) -> BaseTool:
    return _Shell(**_fields(tool_schemas(shell=True)[0]), stop=stop)


def rewind_tools(config: ConfigSource | None = None, *, shell: bool = False) -> list[BaseTool]:
    """`list_checkpoints` and `rewind`, for a rewindable graph. `config` matters only for `tool_descriptions`."""
    tools: list[BaseTool] = [_Tool(**_fields(each)) for each in tool_schemas(config)]
    return [shell_tool(), *tools] if shell else tools
