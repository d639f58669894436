"""Rewinding for a user's own StateGraph. A rewind is a native fork, the only way to restore every channel."""

import asyncio
import copy
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.constants import END
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph.state import CompiledStateGraph

from agentrewind import RewindError
from agentrewind.adapter import ConfigSource
from agentrewind_langgraph._graph_host import Callbacks, Control, GraphHost, GraphSettings, Leg
from agentrewind_langgraph._internals.graphs import Invocation, ResolvedConfig, tools_of, with_callback
from agentrewind_langgraph._places import PathName, Workspace
from agentrewind_langgraph._settings import checked_settings
from agentrewind_langgraph._state import has_reducer
from agentrewind_langgraph._tools import require_agreement


def rewindable[G: CompiledStateGraph[Any, Any, Any, Any]](
    graph: G,
    workspace: Workspace,
    at: Sequence[str],
    config: ConfigSource | None = None,
    *,
    store: PathName | None = None,
    carry: Collection[str] = (),
    messages_key: str = "messages",
) -> G:
    """A copy of `graph` that takes a checkpoint before each node in `at`. Give its model `rewind_tools(config)`.

    A failed check sends the graph back to the first node in `at`. The rest is as for `RewindMiddleware`.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise RewindError("`rewindable` takes a compiled StateGraph. Call `.compile(checkpointer=...)` first.")
    shared = checked_settings("rewindable", workspace, config, store, carry)
    nodes = [at] if isinstance(at, str) else list(at)
    if not nodes or set(nodes) - graph.builder.nodes.keys():
        raise RewindError(f"`at` must name nodes of the graph, which has {', '.join(graph.builder.nodes)}.")
    if not has_reducer(graph.channels.get(messages_key)):
        raise RewindError(
            f"The state has no `{messages_key}` list with a reducer, so a lesson would have nowhere to go. "
            "Annotate it with `add_messages`, or name another key in `messages_key`."
        )
    if unknown := shared.carry - graph.channels.keys():
        raise RewindError(f"`carry` names {', '.join(sorted(unknown))}, which the state does not have.")
    require_agreement(tools := tools_of(graph), shared.config, shared.workspace)
    # The constructor would drop what `compile` has added, such as the types that the checkpointer may load.
    result: Any = copy.copy(graph)
    result.__class__ = RewindableGraph
    result.rewind_settings = GraphSettings(shared, nodes, messages_key, tools)
    return cast(G, result)


class RewindableGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """`invoke` and the event streams all go through these two methods."""

    def __init__(self, *, rewind_settings: GraphSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rewind_settings = rewind_settings

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call, is_cut = _Stream(self, input, config, options, None), True
        try:
            following: Leg | None = call.host.first_leg()
            while leg := following:
                yield from call.events()
                if leg.drops_nodes:
                    leg = _moved(leg, self.update_state(call.config_at(leg), None, END))
                following, inner = None, cast(Any, super().stream(**call.arguments(leg)))
                try:
                    with closing(inner):
                        for chunk in inner:
                            yield from call.wanted(chunk)
                            if (event := call.root_checkpoint(chunk)) and (following := call.host.boundary(event)):
                                break
                except GraphDrained:
                    if call.control.callers.drain_requested:
                        raise
                    following = call.host.drained()
            is_cut = False
        finally:
            call.host.close(tool_interrupted=is_cut)
        yield from call.events()

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        call, is_cut = _Stream(self, input, config, options, asyncio.get_running_loop()), True
        try:
            following: Leg | None = await asyncio.to_thread(call.host.first_leg)
            while leg := following:
                for each in call.events():
                    yield each
                if leg.drops_nodes:
                    leg = _moved(leg, await self.aupdate_state(call.config_at(leg), None, END))
                following, inner = None, cast(Any, super().astream(**call.arguments(leg)))
                try:
                    async with aclosing(inner):
                        async for chunk in inner:
                            for each in call.wanted(chunk):
                                yield each
                            event = call.root_checkpoint(chunk)
                            if event and (following := await asyncio.to_thread(call.host.boundary, event)):
                                break
                except GraphDrained:
                    if call.control.callers.drain_requested:
                        raise
                    following = await asyncio.to_thread(call.host.drained)
            is_cut = False
        finally:
            await asyncio.to_thread(call.host.close, tool_interrupted=is_cut)
        for each in call.events():
            yield each


class _Stream:
    """Adds checkpoint events to what the caller asked for, and takes them out again.

    LangGraph hands over a root checkpoint event before it starts the next nodes, and waits to be read on.
    """

    def __init__(
        self,
        graph: RewindableGraph,
        input: Any,
        config: RunnableConfig | None,
        options: dict[str, Any],
        event_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        resolved = ResolvedConfig(graph, config)
        _require_forks(resolved, options)
        call = Invocation(
            input=input,
            thread=resolved.thread,
            namespace=(),
            checkpoint_id=resolved.checkpoint_id,
            channels={key: each for key, each in graph.channels.items() if isinstance(each, BaseChannel)},
            tools=graph.rewind_settings.tools,
            checkpointer=resolved.checkpointer,
            store=resolved.store,
            event_loop=event_loop,
        )
        self.host = GraphHost(graph.rewind_settings, call)
        self.control = Control(self.host, options.get("control") or resolved.control)
        self._limit = resolved.recursion_limit
        self._config = with_callback(config, Callbacks(self.host))
        asked = options.get("stream_mode")
        asked = graph.stream_mode if asked is None else asked
        self._modes = [asked] if isinstance(asked, str) else list(asked)
        self._names_mode, self._names_graph = isinstance(asked, list), bool(options.get("subgraphs"))
        self._as_dicts = options.get("version") == "v2"
        self._options = options | {"stream_mode": [*self._modes, "checkpoints"], "control": self.control}

    def config_at(self, leg: Leg) -> RunnableConfig:
        config = self._config.copy()
        config["configurable"] = {"checkpoint_ns": ""} | config["configurable"] | {"checkpoint_id": leg.checkpoint_id}
        if self.host.steps:
            config["configurable"].pop("checkpoint_map", None)
        return config

    def arguments(self, leg: Leg) -> dict[str, Any]:
        config = self.config_at(leg)
        # A run id names one call only.
        self._config.pop("run_id", None)
        if self.host.steps:
            config["recursion_limit"] = self._limit - self.host.steps
            if config["recursion_limit"] < 1:
                raise GraphRecursionError(f"Recursion limit of {self._limit} reached, rewinds included.")
        return self._options | {"input": leg.input, "config": config}

    def root_checkpoint(self, chunk: Any) -> Mapping[str, Any] | None:
        namespace, mode, payload = self._split(chunk)
        return payload if mode == "checkpoints" and not namespace else None

    def wanted(self, chunk: Any) -> list[Any]:
        namespace, mode, payload = self._split(chunk)
        if mode not in self._modes:
            return []
        return [chunk if self._as_dicts else self._join(namespace, mode, payload)]

    def events(self) -> list[Any]:
        return [self._join((), "custom", event) for event in self.host.take_events() if "custom" in self._modes]

    def _split(self, chunk: Any) -> tuple[Any, ...]:
        if self._as_dicts:
            return chunk["ns"], chunk["type"], chunk["data"]
        return tuple(chunk) if self._names_graph else ((), *chunk)

    def _join(self, namespace: tuple[str, ...], mode: str, payload: Any) -> Any:
        if self._as_dicts:
            return {"type": mode, "ns": namespace, "data": payload}
        prefix = [namespace] * self._names_graph + [mode] * self._names_mode
        return (*prefix, payload) if prefix else payload


def _moved(leg: Leg, to: RunnableConfig) -> Leg:
    return Leg(leg.input, to["configurable"]["checkpoint_id"])


def _require_forks(config: ResolvedConfig, options: Mapping[str, Any]) -> None:
    if config.is_nested:
        raise RewindError("A rewindable graph cannot be a subgraph. Pass the outermost graph to `rewindable`.")
    if not config.checkpointer:
        raise RewindError("A rewindable graph needs a checkpointer. Compile it with one, such as InMemorySaver().")
    if config.thread is None:
        raise RewindError('A rewindable graph needs a thread. Pass {"configurable": {"thread_id": ...}}.')
    if (options.get("durability") or config.durability) == "exit" or options.get("checkpoint_during") is False:
        raise RewindError('With durability="exit" there are no checkpoints to go back to. Use "async" or "sync".')
