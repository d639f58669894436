"""All that this adapter knows of the insides of smolagents."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from smolagents import LocalPythonExecutor, MultiStepAgent, local_python_executor

from agentrewind.adapter import require_private_api


class Methods(NamedTuple):
    """The parts of an agent's loop, under smolagents' own names without their underscores."""

    run: Callable[..., Any]
    run_stream: Callable[..., Any]
    generate_planning_step: Callable[..., Any]
    step_stream: Callable[..., Any]
    execute_tool_call: Callable[..., Any]
    validate_final_answer: Callable[..., Any]
    handle_max_steps_reached: Callable[..., Any]


_TESTED = {"smolagents": "1.26.0"}
_PUBLIC = ("run", "execute_tool_call")


def swap_methods(agent: MultiStepAgent, ours: Methods) -> Methods:
    """Put ours in the place of the agent's own, which are returned. A CodeAgent has no `execute_tool_call`."""
    names = [name if name in _PUBLIC else f"_{name}" for name in Methods._fields]
    require_private_api(_TESTED, *(f"smolagents:ToolCallingAgent.{name}" for name in names))
    function = LocalPythonExecutor([])("def function(): pass").output
    require_private_api(_TESTED, "state", of=SimpleNamespace(**inspect.getclosurevars(function).nonlocals))
    theirs = Methods._make(getattr(agent, name, None) for name in names)
    vars(agent).update(zip(names, ours, strict=True))
    return theirs


def scope_of(value: object) -> dict[str, Any] | type | None:
    """Where a function or class that the model's code has defined keeps its variables."""
    if getattr(value, "__module__", None) != local_python_executor.__name__:
        return None
    if inspect.isfunction(value):
        return inspect.getclosurevars(value).nonlocals.get("state")
    return value if inspect.isclass(value) else None
