"""Agent classes for mini-swe-agent's `agent.agent_class`. docs/sweagent.md describes them."""

from agentrewind_sweagent._versions import require_mini

require_mini()

from agentrewind_sweagent._mini.agent import InteractiveRewindAgent, RewindAgent  # noqa: E402

__all__ = ["InteractiveRewindAgent", "RewindAgent"]
