"""For connecting a harness. docs/adapters.md explains how."""

from agentrewind._config import ConfigSource, load_config
from agentrewind._recovery.context import Change, Context, Message, ToolCall
from agentrewind._recovery.recovery import Recovery, Verdict
from agentrewind._recovery.tools import tool_schemas

__all__ = [
    "Change",
    "ConfigSource",
    "Context",
    "Message",
    "Recovery",
    "ToolCall",
    "Verdict",
    "load_config",
    "tool_schemas",
]
