"""mini's SWE-bench runner, which ignores `agent_class`, with a rewinding agent in place of its own."""

from typing import Any

from minisweagent.agents import get_agent_class
from minisweagent.run.benchmarks import swebench

from agentrewind import RewindError
from agentrewind_sweagent._mini.agent import InteractiveRewindAgent, RewindAgent
from agentrewind_sweagent._mini.workspace import unsupported
from agentrewind_sweagent._private_api import Wrapper, wrap_mini_batch
from agentrewind_sweagent._settings import read_section


def run(arguments: list[str]) -> None:
    with wrap_mini_batch(swebench, agent=_agent, config=_checked_config):
        swebench.app(arguments, prog_name="agentrewind mini swebench")


def _checked_config(merge: Wrapper, *parts: Any) -> dict[str, Any]:
    """Later, a mistake would be written down as each instance's empty patch, and a second try would skip them all."""
    config: dict[str, Any] = merge(*parts)
    agent = config.get("agent", {})
    read_section(agent.get("rewind"))
    _base(agent)
    if (kind := config.get("environment", {}).get("environment_class")) in ("singularity", "bubblewrap", "contree"):
        raise unsupported(kind)
    if agent.get("resume"):
        raise RewindError("`agent.resume` names one run, so it cannot be used in a batch.")
    return config


def _agent(stock: type, *args: Any, **settings: Any) -> Any:
    return type("RewindAgent", (stock, _base(settings)), {})(*args, **settings)


def _base(settings: dict[str, Any]) -> type:
    try:
        named = get_agent_class(settings.get("agent_class") or "default")
    except ValueError as error:
        raise RewindError(str(error)) from None
    return named if issubclass(named, RewindAgent) and not issubclass(named, InteractiveRewindAgent) else RewindAgent
