"""Agent classes for mini-swe-agent's `agent.agent_class`. docs/sweagent.md describes them."""

from agentrewind_sweagent._private_api import require_version

require_version("mini-swe-agent")

from agentrewind_sweagent._mini.agent import InteractiveRewindAgent, RewindAgent  # noqa: E402

__all__ = ["InteractiveRewindAgent", "RewindAgent"]
