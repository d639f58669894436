"""Every use of LangGraph's and LangChain's private API. The adapter's tests pin each behaviour."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import RunnableConfig
from langgraph._internal._config import ensure_config, merge_configs
from langgraph._internal._constants import (
    CONFIG_KEY_CALL,
    CONFIG_KEY_DURABILITY,
    CONFIG_KEY_RUNTIME,
    CONFIG_KEY_TASK_ID,
)
from langgraph._internal._typing import MISSING
from langgraph.channels import BaseChannel, Topic
from langgraph.config import get_config
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import Command

__all__ = ["Invocation", "Loop", "ShellInternals", "maker_of", "merge_configs", "reset_after_this_step", "tools_of"]


class Loop:
    """The invocation that the calling node belongs to. Middleware has no public hook for its end."""

    def __init__(self) -> None:
        self._loop: Any = get_config()["configurable"][CONFIG_KEY_CALL].keywords["schedule_task"].__self__

    @property
    def identity(self) -> int:
        return id(self._loop)

    @property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        return self._loop.channels  # type: ignore[no-any-return]

    @property
    def savers(self) -> tuple[Any, Any]:
        """The checkpointer and the long-term store."""
        return self._loop.checkpointer, self._loop.store

    @property
    def tools(self) -> list[Any]:
        return _in_tool_nodes(self._loop.nodes)

    @property
    def thread(self) -> Any:
        return self._loop.config["configurable"].get("thread_id")

    @property
    def namespace(self) -> tuple[str, ...]:
        return tuple(self._loop.checkpoint_ns)

    @property
    def travelling(self) -> bool:
        return bool(self._loop._addressed) and not self._loop.is_nested and not resumes(self._loop.input)

    def at_exit(self, callback: Callable[[], None]) -> None:
        """Runs last, when the loop's tasks have ended and its checkpoints are written."""
        stack = self._loop.stack
        earlier = stack.pop_all()
        if isinstance(stack, AsyncExitStack):
            stack.push_async_callback(asyncio.to_thread, callback)
            stack.push_async_exit(earlier)
        else:
            stack.callback(callback)
            stack.push(earlier)


class Invocation:
    """What a call of `stream` will use, from the graph, the config and the caller's own context."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any], config: RunnableConfig | None) -> None:
        resolved = ensure_config(graph.config, config)
        settings, runtime = resolved["configurable"], resolved["configurable"].get(CONFIG_KEY_RUNTIME)
        self.nested = CONFIG_KEY_TASK_ID in settings
        self.thread = settings.get("thread_id")
        self.checkpoint_id: str | None = settings.get("checkpoint_id")
        self.durability = settings.get(CONFIG_KEY_DURABILITY)
        self.recursion_limit = int(resolved["recursion_limit"])
        self.checkpointer = graph._resolve_checkpointer(resolved)
        self.store = runtime.store if runtime else graph.store
        self.control: RunControl | None = runtime.control if runtime else None


@dataclass
class ShellInternals:
    """A `ShellToolMiddleware` and one of its sessions."""

    middleware: Any
    resources: Any
    """The session ends when this is collected."""

    @classmethod
    def of(cls, middleware: Any, state: Any) -> Self:
        """After an interrupt the state has no session. This adds the one that the tool is about to use."""
        return cls(middleware, middleware._get_or_create_resources(state))

    @staticmethod
    def settings(middleware: Any) -> tuple[object, Path | None, str]:
        """Its execution policy, its directory and its shell."""
        return middleware._execution_policy, middleware._workspace_root, middleware._shell_command[0]

    @property
    def session(self) -> Any:
        return self.resources.session

    @property
    def is_running(self) -> bool:
        return self.session._process is not None and self.session._process.poll() is None

    def start(self) -> None:
        self.session.start()
        self.middleware._run_startup_commands(self.session)

    def stop(self) -> None:
        self.session.stop(self.resources.policy.termination_timeout)


def maker_of(tool: Any) -> Any:
    """The middleware that made a tool, if one did. Only the tool's closure knows."""
    for cell in getattr(getattr(tool, "func", None), "__closure__", None) or ():
        with suppress(ValueError):
            if isinstance(cell.cell_contents, AgentMiddleware):
                return cell.cell_contents
    return None


def tools_of(graph: Pregel[Any, Any, Any, Any]) -> Iterator[Any]:
    """Those in the ToolNodes of a graph and its subgraphs."""
    for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        yield from _in_tool_nodes(getattr(each, "nodes", {}))


def _in_tool_nodes(nodes: Mapping[str, Any]) -> list[Any]:
    return [tool for node in nodes.values() for tool in getattr(node.bound, "tools_by_name", {}).values()]


def resumes(graph_input: Any) -> bool:
    return isinstance(graph_input, Command) and graph_input.resume is not None


def reset_after_this_step(channel: BaseChannel[Any, Any, Any], value: Any = MISSING) -> None:
    """No write can unset a key or shorten a Topic. A channel that nobody wrote is told so, and resets itself then."""
    kind = type(channel)

    def update(self: Any, _: object) -> bool:
        self.__class__ = kind
        if isinstance(self, Topic):
            self.values = [] if value is MISSING else list(value)
        else:
            self.value = value
        return True

    channel.__class__ = type(kind.__name__, (kind,), {"__slots__": (), "update": update})
