"""Tells deepagents' backends apart. deepagents is optional, and is loaded by the time that one of them exists."""

import sys
from collections.abc import Iterator
from typing import Any

from agentrewind_langgraph._internals.graphs import maker_of

SANDBOX = "protocol.SandboxBackendProtocol"


def is_backend(backend: Any, name: str) -> bool:
    module, _, kind = f"deepagents.backends.{name}".rpartition(".")
    return isinstance(backend, getattr(sys.modules.get(module), kind, ()))


def routes(backend: Any, prefix: str = "/") -> Iterator[tuple[str, Any]]:
    """Each backend behind this one, with the directory in which the file tools see it."""
    if is_backend(backend, "CompositeBackend"):
        yield from routes(backend.default, prefix)
        for route, inner in backend.routes.items():
            yield from routes(inner, f"{prefix}{route.strip('/')}/".replace("//", "/"))
    elif backend is not None:
        yield prefix, backend


def routes_of_tool(tool: Any) -> Iterator[tuple[str, Any]]:
    return routes(getattr(maker_of(tool), "backend", None))
