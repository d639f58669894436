"""Every use of LangGraph's private API. The adapter's tests pin each behaviour."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from typing import Any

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

__all__ = ["Invocation", "Loop", "merge_configs", "reset_after_this_step"]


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
