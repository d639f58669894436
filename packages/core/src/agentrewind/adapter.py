"""For connecting a harness. docs/adapters.md explains how."""

from agentrewind._config import ConfigSource, load_config
from agentrewind._parts.shell import Shell
from agentrewind._recovery.context import Change, Context, Message, ToolCall
from agentrewind._recovery.ending import Verdict
from agentrewind._recovery.recovery import Recovery
from agentrewind._recovery.saved import saved_run
from agentrewind._recovery.tools import tool_schemas
from agentrewind._run.moving import move
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._text import clip, printable

__all__ = [
    "Change",
    "ConfigSource",
    "Context",
    "Message",
    "Recovery",
    "Remote",
    "Shell",
    "ToolCall",
    "Verdict",
    "clip",
    "load_config",
    "move",
    "printable",
    "saved_run",
    "tool_schemas",
]
