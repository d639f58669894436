"""Every way to run an agent with AgentRewind. A new adapter adds a line to HARNESSES, and passes this folder.

A line names a test folder, whose `agents.conformance_turn` runs one turn and returns the status. It builds its agent
afresh, gives it a `shell` tool, and keeps whatever it needs to resume in `state`. With no text it resumes the turn that
was cut short.
"""

import json
import sys
from importlib import import_module

HARNESSES = {
    "middleware": ("langgraph_adapter", "sync", "with_middleware"),
    "middleware-async": ("langgraph_adapter", "async", "with_middleware"),
    "deepagents": ("langgraph_adapter", "sync", "deep_agent"),
    "rewindable": ("langgraph_adapter", "sync", "own_graph"),
    "rewindable-async": ("langgraph_adapter", "async", "own_graph"),
    "openhands": ("openhands_adapter", "run"),
    "openhands-async": ("openhands_adapter", "arun"),
}


def turn(harness, url, workspace, state, config, text):
    """Imports only that harness, as each is slow to load and some environments have just one."""
    folder, *variant = HARNESSES[harness]
    return import_module(f"tests.{folder}.agents").conformance_turn(*variant, url, workspace, state, config, text)


if __name__ == "__main__":
    turn(sys.argv[1], *json.loads(sys.argv[2]))
