"""Adds `agentrewind wrap`. It has no Python API."""

__all__: list[str] = []
