"""AgentRewind for the OpenHands SDK and agent server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentrewind_openhands._agent import RewindAgent, rewind_tools

__all__ = ["RewindAgent", "rewind_tools"]


def __getattr__(name: str) -> Any:
    # Loaded on first use: every `agentrewind` command imports this package to find its plugin.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}._agent"), name)
