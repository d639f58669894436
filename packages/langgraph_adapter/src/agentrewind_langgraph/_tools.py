"""AgentRewind's tools as LangChain tools, and how they find the turn that they are called in."""

import asyncio
import threading
from contextvars import ContextVar
from typing import Any, Protocol

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.runtime import get_runtime

from agentrewind import RewindError
from agentrewind.adapter import ConfigSource, Recovery, ToolCall, tool_schemas

_COMMAND_SECONDS, _LONGEST_COMMAND_SECONDS = 120, 3_600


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


def shell_tool(stop: threading.Event | None = None) -> BaseTool:
    def shell(command: str, timeout: int = _COMMAND_SECONDS) -> str:
        """Run a bash command. The working directory and variables last between calls. `timeout` is in seconds."""
        if (host := current_host()) is None:
            raise ToolException("Nothing was run: this graph has neither RewindMiddleware nor rewindable().")
        seconds = min(max(timeout, 1), _LONGEST_COMMAND_SECONDS)
        try:
            exit_code, output = host.recovery.shell(command, seconds, stop)
        except RewindError as error:
            raise ToolException(str(error)) from error
        if stop and stop.is_set():
            raise KeyboardInterrupt
        if exit_code != 0:
            ending = f"Stopped after {seconds} s." if exit_code is None else f"Exit code {exit_code}."
            raise ToolException(f"{output.rstrip()}\n{ending}".lstrip())
        return output or "(no output)"

    return StructuredTool.from_function(shell, handle_tool_error=True)


def rewind_tools(config: ConfigSource | None = None, *, shell: bool = False) -> list[BaseTool]:
    """`list_checkpoints` and `rewind`, for a rewindable graph. `config` matters only for `tool_descriptions`."""
    tools: list[BaseTool] = [
        _Tool(
            name=each["name"], description=each["description"], args_schema=each["parameters"], handle_tool_error=True
        )
        for each in tool_schemas(config)
    ]
    return [shell_tool(), *tools] if shell else tools
