"""Measures whether rewinding, or restarting, pays. docs/bench.md and docs/audit.md describe the commands."""

from agentrewind_bench._assignment import Assignment as Turn

__all__ = ["Turn"]
