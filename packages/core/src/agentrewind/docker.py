"""A Docker container as a workspace. docs/containers.md describes it."""

import os

from agentrewind._sandbox.docker.container import Container

__all__ = ["Container", "move"]


def move(run: str, container: str, store: str | os.PathLike[str] | None = None) -> None:
    """Bind a run to a fresh container of the same image, and restore its files there."""
    from agentrewind._run.move import move as move_run

    move_run(run, container, store)
