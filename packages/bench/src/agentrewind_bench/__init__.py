"""Measures whether rewinding, or restarting, pays. docs/bench.md and docs/audit.md describe the commands."""

from agentrewind_bench._turn import Turn

__all__ = ["Turn"]
