"""Offers AgentRewind's tools, and tells the turn of every call to a tool."""

import ast
import uuid
from collections.abc import Callable, Mapping
from typing import Any

from smolagents import ActionStep, Tool

from agentrewind.adapter import ToolCall
from agentrewind_smolagents._harness import calls_of


class Described(Tool):
    """One of the core's tools as smolagents shows it to the model. Calls to it go to the turn instead."""

    output_type = "string"
    skip_forward_signature_validation = True

    def __init__(self, schema: Mapping[str, Any]) -> None:
        super().__init__()
        self.name, self.description = schema["name"], schema["description"]
        self.inputs = {name: _input(each) for name, each in schema["parameters"]["properties"].items()}


def _input(schema: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" not in schema:
        return schema
    return {**schema["anyOf"][0], "description": schema["description"], "nullable": True}


def as_function(tool: Tool, call_tool: Callable[[ToolCall, Callable[[], Any]], Any]) -> Callable[..., Any]:
    """For a CodeAgent's code, which may pass arguments by position."""

    def function(*args: Any, **kwargs: Any) -> Any:
        names = [*tool.inputs, *map(str, range(len(tool.inputs), len(args)))]
        call = ToolCall(uuid.uuid4().hex, tool.name, dict(zip(names, args, strict=False)) | kwargs)
        return call_tool(call, lambda: tool(*args, **kwargs))

    return function


def batch(step: ActionStep, tool: str) -> list[ToolCall]:
    """The calls that the model has made at once. Code runs in order, so there it is the sure calls to `tool`."""
    if not step.code_action:
        return calls_of(step)
    plain = (each for each in ast.parse(step.code_action).body if isinstance(each, ast.Expr | ast.Assign))
    nodes = (node for each in plain if not isinstance(each.value, ast.IfExp) for node in ast.walk(each))
    called = (node.func for node in nodes if isinstance(node, ast.Call))
    return [ToolCall("", tool, {}) for each in called if isinstance(each, ast.Name) and each.id == tool]
