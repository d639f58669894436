"""The in-process piece. Importing it lets conversations in this process enable AgentRewind, and changes no others."""

import agentrewind_openhands._sdk  # noqa: F401

# isort: split
from collections.abc import Sequence
from typing import Any

from openhands.sdk.tool import Action, Observation, ToolDefinition, register_tool

from agentrewind_openhands import _tools, _wrappers
from agentrewind_openhands._settings import NAME, Settings

__all__: list[str] = []


class _AgentRewindTools(ToolDefinition[Action, Observation]):
    """A cold agent server imports the module that defines a client's tool, so this one must be defined here."""

    @classmethod
    def create(cls, conv_state: object = None, **params: Any) -> Sequence[ToolDefinition[Any, Any]]:  # type: ignore[override]
        return _tools.definitions(Settings.from_params(params))


_wrappers.install()
register_tool(NAME, _AgentRewindTools)
