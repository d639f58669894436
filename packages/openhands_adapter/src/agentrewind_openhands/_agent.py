"""The names that an SDK program uses."""

import agentrewind_openhands.activate  # noqa: F401

# isort: split
import os
from collections.abc import Iterable
from typing import Any

from openhands.sdk import Agent, Tool

from agentrewind.adapter import ConfigSource, load_config
from agentrewind_openhands._settings import NAME, Settings


def rewind_tools(
    config: ConfigSource | None = None, store: str | os.PathLike[str] | None = None, *, container: str | None = None
) -> list[Tool]:
    """Added to the tools of an `Agent`, or of your own subclass, these turn AgentRewind on for it.

    With `container`, that container is rewound in place of the workspace, and a `shell` tool works in it.
    """
    path = None if store is None else os.fspath(store)
    settings = Settings(None if config is None else load_config(config), path, container)
    return [Tool(name=NAME, params=settings.to_params())]


def RewindAgent(
    *,
    tools: Iterable[Tool] = (),
    config: ConfigSource | None = None,
    store: str | os.PathLike[str] | None = None,
    container: str | None = None,
    **options: Any,
) -> Agent:
    """Takes what `Agent` takes. It gives a stock one, as servers and saved conversations refuse a subclass."""
    own = [tool for tool in tools if getattr(tool, "name", None) != NAME]
    return Agent(tools=[*own, *rewind_tools(config, store, container=container)], **options)
