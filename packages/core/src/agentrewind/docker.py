"""A Docker container as a workspace. docs/containers.md describes it."""

from agentrewind._sandbox.docker.container import Container

__all__ = ["Container"]
