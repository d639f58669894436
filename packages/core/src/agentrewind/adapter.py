"""For connecting a harness. docs/adapters.md explains how."""

from agentrewind._config import ConfigSource, load_config
from agentrewind._environment.processes.shell import Shell
from agentrewind._run.moving import move
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._text import clip, printable
from agentrewind._turn.context import Change, Context, Message, ToolCall
from agentrewind._turn.ending import Verdict
from agentrewind._turn.recovery import Recovery
from agentrewind._turn.saved import saved_run
from agentrewind._turn.tools import tool_schemas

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
