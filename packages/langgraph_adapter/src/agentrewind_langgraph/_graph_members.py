"""Agents with the middleware in a rewindable graph. There they are subagents, which cannot rewind."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from agentrewind import RewindError
from agentrewind_langgraph._internals.graphs import Graph, in_tool_nodes
from agentrewind_langgraph._internals.nesting import owners
from agentrewind_langgraph._middleware import settings_of
from agentrewind_langgraph._teams import are_alike
from agentrewind_langgraph._tools import is_chosen_by_config


def require_one_rewinder(graph: Graph, at: Collection[str], workspace: object) -> None:
    """Such an agent is welcome as one step of another, which has the tools."""
    members = {
        path
        for path, owner in owners(graph.nodes, ())
        if (settings := settings_of(owner)) and _covers(workspace, settings.workspace)
    }
    named = sorted(path for path in members if not path or path.partition("|")[0] in at)
    if named and not _has_tools(graph.nodes, (), members):
        raise RewindError(
            f"{f'The agent `{named[0]}`' if named[0] else 'The graph'} has RewindMiddleware, which cannot rewind "
            "under `rewindable`, so no agent could. Give the agents `rewind_tools()` in the place of the middleware, "
            "or leave `rewindable` out."
        )


def _has_tools(nodes: Mapping[str, Any], path: tuple[str, ...], members: Collection[str]) -> bool:
    if "|".join(path) in members:
        return False
    return any(map(is_chosen_by_config, in_tool_nodes(nodes))) or any(
        _has_tools(getattr(subgraph, "nodes", {}), (*path, name), members)
        for name, node in nodes.items()
        for subgraph in node.subgraphs
    )


def _covers(outer: object, inner: object) -> bool:
    if isinstance(outer, str | os.PathLike) and isinstance(inner, str | os.PathLike):
        return Path(inner).resolve().is_relative_to(Path(outer).resolve())
    return are_alike(outer, inner)
