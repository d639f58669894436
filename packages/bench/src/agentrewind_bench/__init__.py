"""Measures whether rewinding, or restarting, pays. docs/bench.md and docs/audit.md describe the commands."""
