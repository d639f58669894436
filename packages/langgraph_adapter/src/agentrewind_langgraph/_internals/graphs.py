"""The inside of a graph and its loop."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import BaseChannel, Topic
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.config import get_config
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import Command

from agentrewind.adapter import in_thread, require_private_api
from agentrewind_langgraph._internals import TESTED

type Channel = BaseChannel[Any, Any, Any]
type Graph = Pregel[Any, Any, Any, Any]

_OF_A_LOOP = ("input", "config", "checkpoint_ns", "is_nested", "channels", "nodes", "checkpointer", "store", "stack")


def require_internals() -> None:
    """Private names are imported only after this. What only instances have is checked as an invocation begins."""
    require_private_api(
        TESTED,
        "langgraph._internal._config:ensure_config",
        "langgraph._internal._config:merge_configs",
        "langgraph._internal._constants:CONFIG_KEY_CALL",
        "langgraph._internal._constants:CONFIG_KEY_CHECKPOINTER",
        "langgraph._internal._constants:CONFIG_KEY_DURABILITY",
        "langgraph._internal._constants:CONFIG_KEY_READ",
        "langgraph._internal._constants:CONFIG_KEY_RUNTIME",
        "langgraph._internal._constants:CONFIG_KEY_SEND",
        "langgraph._internal._constants:CONFIG_KEY_TASK_ID",
        "langgraph._internal._typing:MISSING",
        "langgraph.channels:LastValue.value",
        "langgraph.channels:Topic.values",
    )


@dataclass(frozen=True)
class Invocation:
    """One call of a graph, by `invoke`, `stream` or their async forms."""

    input: Any
    thread: Any
    namespace: tuple[str, ...]
    checkpoint_id: str | None
    """The checkpoint that the caller named."""
    channels: Mapping[str, Channel]
    tools: list[Any]
    checkpointer: Any
    store: Any
    event_loop: asyncio.AbstractEventLoop | None
    """None unless the call is async."""

    @property
    def resume(self) -> Any:
        """A person's answer to the thread's interrupts, if that is the input."""
        return self.input.resume if isinstance(self.input, Command) else None

    @property
    def is_travelling(self) -> bool:
        return bool(self.checkpoint_id) and self.resume is None


class Loop:
    """LangGraph's loop around the calling node. Middleware has no public way to its channels or its end."""

    def __init__(self, config: Mapping[str, Any] | None = None) -> None:
        from langgraph._internal._constants import CONFIG_KEY_CALL

        call = (config or get_config())["configurable"].get(CONFIG_KEY_CALL)
        schedule: Any = getattr(call, "keywords", {}).get("schedule_task")
        require_private_api(TESTED, "schedule_task.__self__", of=SimpleNamespace(schedule_task=schedule))
        self._loop: Any = schedule.__self__
        self.identity = id(self._loop)

    @property
    def tools(self) -> list[Any]:
        return in_tool_nodes(self._loop.nodes)

    def invocation(self) -> Invocation:
        loop = self._loop
        require_private_api(TESTED, *_OF_A_LOOP, of=loop)
        configurable = loop.config["configurable"]
        return Invocation(
            input=loop.input,
            thread=configurable.get("thread_id"),
            namespace=tuple(loop.checkpoint_ns),
            checkpoint_id=None if loop.is_nested else configurable.get("checkpoint_id"),
            channels=loop.channels,
            tools=self.tools,
            checkpointer=loop.checkpointer,
            store=loop.store,
            event_loop=asyncio.get_running_loop() if isinstance(loop.stack, AsyncExitStack) else None,
        )

    def at_exit(self, callback: Callable[[BaseException | None], None]) -> None:
        """Runs last, when the loop's tasks have ended and its checkpoints are written, with what has ended it."""
        stack = self._loop.stack
        earlier = stack.pop_all()

        def end(kind: object, error: BaseException | None, traceback: object) -> None:
            callback(error)

        if isinstance(stack, AsyncExitStack):
            stack.push_async_exit(lambda *raised: in_thread(end, *raised))
            stack.push_async_exit(earlier)
        else:
            stack.push(end)
            stack.push(earlier)


def is_rollback(error: BaseException | None) -> bool:
    """Whether LangGraph's server has cancelled the run, and is about to delete its checkpoints.

    Only this tells such a thread from one that was lost or reused. The server cancels with its reason as the message.
    """
    reason = getattr(sys.modules.get("langgraph_api.errors"), "UserRollback", ())
    while error and not any(isinstance(each, reason) for each in (error, *error.args)):
        error = error.__context__
    return error is not None


def calling_node() -> tuple[list[Any], Callable[[list[str]], dict[str, Any]]]:
    """The tools of the graph whose node is calling, if one is, and a way to read keys of its state."""
    from langgraph._internal._constants import CONFIG_KEY_READ

    read = (var_child_runnable_config.get() or {}).get("configurable", {}).get(CONFIG_KEY_READ)
    return (Loop().tools, read) if read else ([], lambda _: {})


class ResolvedConfig:
    """What a call of `stream` will use, from the graph, the config and the caller's own context."""

    def __init__(self, graph: Graph, config: RunnableConfig | None) -> None:
        from langgraph._internal._config import ensure_config
        from langgraph._internal._constants import (
            CONFIG_KEY_CHECKPOINTER,
            CONFIG_KEY_DURABILITY,
            CONFIG_KEY_RUNTIME,
            CONFIG_KEY_TASK_ID,
        )

        resolved = ensure_config(graph.config, config)
        configurable, runtime = resolved["configurable"], resolved["configurable"].get(CONFIG_KEY_RUNTIME)
        self.is_nested = CONFIG_KEY_TASK_ID in configurable
        self.thread = configurable.get("thread_id")
        self.checkpoint_id: str | None = configurable.get("checkpoint_id")
        self.durability = configurable.get(CONFIG_KEY_DURABILITY)
        self.recursion_limit = int(resolved["recursion_limit"])
        saver = graph.checkpointer is not False and configurable.get(CONFIG_KEY_CHECKPOINTER, graph.checkpointer)
        self.checkpointer = saver if isinstance(saver, BaseCheckpointSaver) else None
        self.store = runtime.store if runtime else graph.store
        self.control: RunControl | None = runtime.control if runtime else None


def with_callback(config: RunnableConfig | None, callback: Any) -> RunnableConfig:
    """LangChain's public `merge_configs` would fill in its own defaults, in the place of the graph's."""
    from langgraph._internal._config import merge_configs

    return merge_configs(config, {"callbacks": [callback]})


def maker_of(tool: Any) -> Any:
    """The middleware that made a tool, if one did. Only the tool's closure knows."""
    for cell in getattr(getattr(tool, "func", None), "__closure__", None) or ():
        with suppress(ValueError):
            if isinstance(cell.cell_contents, AgentMiddleware):
                return cell.cell_contents
    return None


def tools_of(graph: Graph) -> list[Any]:
    """Those in the ToolNodes of a graph and its subgraphs."""
    graphs = (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True)))
    return [tool for each in graphs for tool in in_tool_nodes(getattr(each, "nodes", {}))]


def in_tool_nodes(nodes: Mapping[str, Any]) -> list[Any]:
    return [tool for node in nodes.values() for tool in getattr(node.bound, "tools_by_name", {}).values()]


def reset_after_this_step(channel: Channel, topic_values: Any = ()) -> None:
    """No write can unset a key or shorten a Topic. A channel that nobody wrote is told so, and resets itself then."""
    from langgraph._internal._typing import MISSING

    kind = type(channel)

    def update(self: Any, _: object) -> bool:
        self.__class__ = kind
        if isinstance(self, Topic):
            self.values = list(topic_values)
        else:
            self.value = MISSING
        return True

    channel.__class__ = type(kind.__name__, (kind,), {"__slots__": (), "update": update})
