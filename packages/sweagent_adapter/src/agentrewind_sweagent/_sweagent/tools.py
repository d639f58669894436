"""Adds the tool bundle to an agent's config."""

from pathlib import Path
from typing import Any

from sweagent.tools.bundle import Bundle
from sweagent.tools.tools import ToolConfig

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import tool_schemas
from agentrewind_sweagent import _typed

_BUNDLE = Path(__file__).with_name("agentrewind")


class _Bundle(Bundle):
    _schemas: list[dict[str, Any]]

    @property
    def commands(self) -> list[Any]:
        commands = super().commands
        for command, schema in zip(commands, self._schemas, strict=True):
            # SWE-agent formats a docstring.
            command.docstring = schema["description"].replace("{", "{{").replace("}", "}}")
            for argument in command.arguments:
                argument.description = schema["parameters"]["properties"][argument.name]["description"]
        return list(commands)


def add_tools(agent: Any, config: RewindConfig) -> None:
    if agent.type not in ("default", "retry"):
        raise RewindError(f"`rewind` does not work with `agent.type: {agent.type}`. Use `default` or `retry`.")
    if schemas := tool_schemas(config):
        for each in agent.agent_configs if agent.type == "retry" else [agent]:
            each.tools = _with_bundle(each.tools, schemas)


def _with_bundle(stock: Any, schemas: list[dict[str, Any]]) -> Any:
    """A new one, since a ToolConfig derives its commands as it is made."""
    bundle = _Bundle(path=_BUNDLE)
    bundle._schemas = schemas
    # A config that SWE-agent saved from an earlier run has the bundle already.
    bundles = [*(each for each in stock.bundles if each.path.name != _BUNDLE.name), bundle]
    tools = ToolConfig(**{name: getattr(stock, name) for name in stock.model_fields_set} | {"bundles": bundles})
    for tool, command, schema in zip(tools.tools[-2:], tools.commands[-2:], schemas, strict=True):
        tool["function"]["description"] = schema["description"]
        tools.command_docs = tools.command_docs.replace(command.signature or "\0", _typed.USAGE[command.name])
    return tools
