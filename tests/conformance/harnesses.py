"""Every way to run an agent with AgentRewind. A new adapter adds a line to HARNESSES, and passes this folder.

A line names a test folder, whose `agents.conformance_turn` runs one turn and returns the status. It builds its agent
afresh, gives it a `shell` tool, and keeps whatever it needs to resume in `state`. With no text it resumes the turn that
was cut short. If the harness has its own way to say things, `agents.dialect` returns a `Dialect`.
"""

import json
import sys
from importlib import import_module

from tests.script import unmerged

HARNESSES = {
    "minimal": ("minimal",),
    "middleware": ("langgraph_adapter", "sync", "with_middleware"),
    "middleware-async": ("langgraph_adapter", "async", "with_middleware"),
    "deepagents": ("langgraph_adapter", "sync", "deep_agent"),
    "rewindable": ("langgraph_adapter", "sync", "own_graph"),
    "rewindable-async": ("langgraph_adapter", "async", "own_graph"),
    "openhands": ("openhands_adapter", "run"),
    "openhands-async": ("openhands_adapter", "arun"),
    "smolagents-code": ("smolagents_adapter", "code"),
    "smolagents-tools": ("smolagents_adapter", "tools"),
    "mini": ("sweagent_adapter", "local"),
    "mini-docker": ("sweagent_adapter", "docker"),
    "sweagent": ("sweagent_adapter", "sweagent"),
    "wrap-chat": ("gateway", "chat", "whole"),
    "wrap-chat-streamed": ("gateway", "chat", "streamed"),
    "wrap-responses": ("gateway", "responses", "whole"),
    "wrap-responses-streamed": ("gateway", "responses", "streamed"),
    "wrap-anthropic": ("gateway", "anthropic", "whole"),
    "wrap-anthropic-streamed": ("gateway", "anthropic", "streamed"),
}


class Dialect:
    wire = "chat"
    shell = "shell"
    """The name of the tool."""
    batches = True
    """Whether one reply can hold several calls."""
    whole_machine = False
    """Whether there is nothing outside the workspace."""
    unknown_argument = "no argument `self`"
    needs_usage = False
    """Whether its client fails on a reply with no token counts."""
    raised = ""
    """What the list of checkpoints puts before the output of a command that failed."""
    slow_imports = ""
    """Code that loads what a turn needs, beyond what its `agents` module does."""

    def translate(self, reply):
        return reply

    def as_chat(self, request):
        return request

    def unmerged(self, request):
        return unmerged(request)

    def listed(self, command):
        """The call that runs a command, as the list of checkpoints shows it."""
        return f"{self.shell}({command})"

    def wording(self, request):
        return {tool["function"]["name"]: tool["function"]["description"] for tool in request["tools"]}

    def close(self):
        pass


def dialect(harness, state):
    folder, *variant = HARNESSES[harness]
    own = getattr(import_module(f"tests.{folder}.agents"), "dialect", None)
    return own(*variant, state) if own else Dialect()


def turn(harness, url, workspace, state, config, text):
    """Imports only that harness, as each is slow to load and some environments have just one."""
    folder, *variant = HARNESSES[harness]
    return import_module(f"tests.{folder}.agents").conformance_turn(*variant, url, workspace, state, config, text)


if __name__ == "__main__":
    turn(sys.argv[1], *json.loads(sys.argv[2]))
