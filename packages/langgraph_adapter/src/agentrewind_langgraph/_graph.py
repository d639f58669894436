"""Recovery for a user's own StateGraph. A rewind is a native fork, the only way to restore every channel."""

import asyncio
import copy
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph.state import CompiledStateGraph

from agentrewind import RewindError
from agentrewind.adapter import ConfigSource
from agentrewind_langgraph._graph_signals import Callbacks, Control
from agentrewind_langgraph._graph_turn import GraphSettings, GraphTurn, Leg
from agentrewind_langgraph._internals import Invocation, merge_configs, tools_of
from agentrewind_langgraph._settings import PathName, Workspace

type _Graph = CompiledStateGraph[Any, Any, Any, Any]


def rewindable[G: _Graph](
    graph: G,
    workspace: Workspace,
    at: Sequence[str],
    config: ConfigSource | None = None,
    *,
    store: PathName | None = None,
    carry: Collection[str] = (),
    messages_key: str = "messages",
) -> G:
    """A copy of `graph` that takes a checkpoint before each node in `at`. Give its model `rewind_tools()`.

    A failed check sends the graph back to the first node in `at`. The rest is as for `RewindMiddleware`.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise RewindError("`rewindable` takes a compiled StateGraph. Call `.compile(checkpointer=...)` first.")
    settings = GraphSettings(workspace, config, store, carry)
    settings.at, settings.messages_key = [at] if isinstance(at, str) else list(at), messages_key
    settings.tools = list(tools_of(graph))
    if not settings.at or set(settings.at) - graph.builder.nodes.keys():
        raise RewindError(f"`at` must name nodes of the graph, which has {', '.join(graph.builder.nodes)}.")
    if not isinstance(graph.channels.get(messages_key), BinaryOperatorAggregate | DeltaChannel | TranscriptChannel):
        raise RewindError(
            f"The state has no `{messages_key}` list with a reducer, so a lesson would have nowhere to go. "
            "Annotate it with `add_messages`, or name another key in `messages_key`."
        )
    if unknown := settings.carry - graph.channels.keys():
        raise RewindError(f"`carry` names {', '.join(sorted(unknown))}, which the state does not have.")
    result: Any = copy.copy(graph)
    result.__class__, result.rewind_settings = RewindableGraph, settings
    return cast(G, result)


class RewindableGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """`invoke` and the event streams all go through these two methods."""

    def __init__(self, *, rewind_settings: GraphSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rewind_settings = rewind_settings

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call, cut = _Stream(self, config, options, None), True
        try:
            following: Leg | None = call.turn.open(input)
            while leg := following:
                yield from call.announce(leg.events)
                following, inner = None, cast(Any, super().stream(**call.arguments(leg)))
                try:
                    with closing(inner):
                        for chunk in inner:
                            yield from call.wanted(chunk)
                            if (event := call.root_checkpoint(chunk)) and (following := call.turn.boundary(event)):
                                break
                except GraphDrained:
                    if call.control.callers.drain_requested:
                        raise
                    following = call.turn.drained()
            cut = False
        finally:
            call.turn.close(cut=cut)
        yield from call.announce(call.turn.last_events)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        call, cut = _Stream(self, config, options, asyncio.get_running_loop()), True
        try:
            following: Leg | None = await asyncio.to_thread(call.turn.open, input)
            while leg := following:
                for each in call.announce(leg.events):
                    yield each
                following, inner = None, cast(Any, super().astream(**call.arguments(leg)))
                try:
                    async with aclosing(inner):
                        async for chunk in inner:
                            for each in call.wanted(chunk):
                                yield each
                            event = call.root_checkpoint(chunk)
                            if event and (following := await asyncio.to_thread(call.turn.boundary, event)):
                                break
                except GraphDrained:
                    if call.control.callers.drain_requested:
                        raise
                    following = await asyncio.to_thread(call.turn.drained)
            cut = False
        finally:
            await asyncio.to_thread(call.turn.close, cut=cut)
        for each in call.announce(call.turn.last_events):
            yield each


class _Stream:
    """Adds checkpoint events to what the caller asked for, and takes them out again.

    LangGraph hands over a root checkpoint event before it starts the next nodes, and waits to be read on.
    """

    def __init__(
        self,
        graph: RewindableGraph,
        config: RunnableConfig | None,
        options: dict[str, Any],
        event_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._call = call = Invocation(graph, config)
        _require_forks(call, options)
        self._event_loop = event_loop
        self.turn = GraphTurn(graph.rewind_settings, graph.channels, call, self._fetch)
        self.control = Control(self.turn, options.get("control") or call.control)
        self._config = merge_configs(config, {"callbacks": [Callbacks(self.turn)]})
        asked = options.get("stream_mode")
        asked = graph.stream_mode if asked is None else asked
        self._modes = [asked] if isinstance(asked, str) else list(asked)
        self._names_mode, self._names_graph = isinstance(asked, list), bool(options.get("subgraphs"))
        self._as_dicts = options.get("version") == "v2"
        self._options = options | {"stream_mode": [*self._modes, "checkpoints"], "control": self.control}

    def arguments(self, leg: Leg) -> dict[str, Any]:
        config = self._config.copy()
        # A run id names one call only.
        self._config.pop("run_id", None)
        config["configurable"] = config["configurable"] | {"checkpoint_id": leg.checkpoint_id}
        if self.turn.steps:
            config["configurable"].pop("checkpoint_map", None)
            config["recursion_limit"] = self._call.recursion_limit - self.turn.steps
            if config["recursion_limit"] < 1:
                raise GraphRecursionError(f"Recursion limit of {self._call.recursion_limit} reached, rewinds included.")
        return self._options | {"input": leg.input, "config": config}

    def root_checkpoint(self, chunk: Any) -> Mapping[str, Any] | None:
        namespace, mode, payload = self._split(chunk)
        return payload if mode == "checkpoints" and not namespace else None

    def wanted(self, chunk: Any) -> list[Any]:
        namespace, mode, payload = self._split(chunk)
        if mode not in self._modes:
            return []
        return [chunk if self._as_dicts else self._join(namespace, mode, payload)]

    def announce(self, events: Sequence[Mapping[str, Any]]) -> list[Any]:
        return [self._join((), "custom", event) for event in events if "custom" in self._modes]

    def _split(self, chunk: Any) -> tuple[Any, ...]:
        if self._as_dicts:
            return chunk["ns"], chunk["type"], chunk["data"]
        return tuple(chunk) if self._names_graph else ((), *chunk)

    def _join(self, namespace: tuple[str, ...], mode: str, payload: Any) -> Any:
        if self._as_dicts:
            return {"type": mode, "ns": namespace, "data": payload}
        prefix = [namespace] * self._names_graph + [mode] * self._names_mode
        return (*prefix, payload) if prefix else payload

    def _fetch(self, checkpoint_id: str | None) -> CheckpointTuple | None:
        saver = cast(BaseCheckpointSaver[Any], self._call.checkpointer)
        place = {"thread_id": str(self._call.thread), "checkpoint_ns": ""}
        config: RunnableConfig = {"configurable": place | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}
        if self._event_loop is None:
            return saver.get_tuple(config)
        return asyncio.run_coroutine_threadsafe(saver.aget_tuple(config), self._event_loop).result()


def _require_forks(call: Invocation, options: Mapping[str, Any]) -> None:
    if call.nested:
        raise RewindError("A rewindable graph cannot be a subgraph. Pass the outermost graph to `rewindable`.")
    if not call.checkpointer:
        raise RewindError("A rewindable graph needs a checkpointer. Compile it with one, such as InMemorySaver().")
    if call.thread is None:
        raise RewindError('A rewindable graph needs a thread. Pass {"configurable": {"thread_id": ...}}.')
    if (options.get("durability") or call.durability) == "exit" or options.get("checkpoint_during") is False:
        raise RewindError('With durability="exit" there are no checkpoints to go back to. Use "async" or "sync".')
