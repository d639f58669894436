"""AgentRewind for smolagents' CodeAgent and ToolCallingAgent."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentrewind_smolagents._loop import rewindable

__all__ = ["rewindable"]


def __getattr__(name: str) -> Any:
    """Loads smolagents on first use, as every `agentrewind` command imports this package to find its plugin."""
    if name != "rewindable":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from agentrewind_smolagents._loop import rewindable

    return rewindable
