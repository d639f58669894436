"""Checkpoint and rewind a coding agent's context and environment together."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentrewind._errors import RewindError

if TYPE_CHECKING:
    from agentrewind._config import RewindConfig
    from agentrewind._run.run import Run

__all__ = ["RewindConfig", "RewindError", "Run"]

# Loaded on first use: pydantic alone takes longer to import than most commands take to run.
_LAZY = {"RewindConfig": "agentrewind._config", "Run": "agentrewind._run.run"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
