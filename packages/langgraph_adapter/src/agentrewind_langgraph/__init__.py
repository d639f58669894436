"""AgentRewind for LangGraph, LangChain agents and deepagents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentrewind_langgraph._graph import rewindable
    from agentrewind_langgraph._messages import note, transcript
    from agentrewind_langgraph._middleware import RewindMiddleware
    from agentrewind_langgraph._sandboxes import Sandbox
    from agentrewind_langgraph._tools import rewind_tools

__all__ = ["RewindMiddleware", "Sandbox", "note", "rewind_tools", "rewindable", "transcript"]

# Loaded on first use: every `agentrewind` command imports this package to find its plugin.
_LAZY = {
    "RewindMiddleware": "_middleware",
    "Sandbox": "_sandboxes",
    "note": "_messages",
    "rewind_tools": "_tools",
    "rewindable": "_graph",
    "transcript": "_messages",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
