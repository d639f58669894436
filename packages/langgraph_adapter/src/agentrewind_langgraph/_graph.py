"""Rewinding for a user's own StateGraph. A rewind is a native fork, the only way to restore every channel."""

import asyncio
import copy
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from agentrewind import RewindError
from agentrewind.adapter import ConfigSource
from agentrewind_langgraph._graph_host import LABEL, Callbacks, Control, GraphHost, GraphSettings
from agentrewind_langgraph._graph_legs import Fork, Leg
from agentrewind_langgraph._graph_members import require_one_rewinder
from agentrewind_langgraph._graph_state import has_subgraph_memory
from agentrewind_langgraph._internals.checkpoints import require_checkpoint_internals, watched
from agentrewind_langgraph._internals.graphs import Invocation, ResolvedConfig, tools_of, with_callback
from agentrewind_langgraph._places import PathName, Workspace
from agentrewind_langgraph._settings import checked_settings
from agentrewind_langgraph._state import has_reducer
from agentrewind_langgraph._storage import blocking, is_present
from agentrewind_langgraph._threads import in_thread
from agentrewind_langgraph._tools import require_agreement

_ADDRESS = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


def rewindable[G: CompiledStateGraph[Any, Any, Any, Any]](
    graph: G,
    workspace: Workspace,
    at: Sequence[str],
    config: ConfigSource | None = None,
    *,
    store: PathName | None = None,
    carry: Collection[str] = (),
    messages_key: str = "messages",
    resume: str | None = None,
) -> G:
    """A copy of `graph` that takes a checkpoint before each node in `at`. Give its model `rewind_tools(config)`.

    A failed check sends the graph back to the first node in `at`. The rest is as for `RewindMiddleware`.
    """
    if not isinstance(graph, CompiledStateGraph):
        raise RewindError("`rewindable` takes a compiled StateGraph. Call `.compile(checkpointer=...)` first.")
    shared = checked_settings("rewindable", workspace, config, store, carry)
    shared = replace(shared, run=resume, resumes=resume is not None)
    require_checkpoint_internals()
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
    require_one_rewinder(graph, nodes, shared.workspace)
    require_agreement(tools := tools_of(graph), shared.config, shared.workspace)
    # The constructor would drop what `compile` has added, such as the types that the checkpointer may load.
    result: Any = copy.copy(graph)
    result.__class__ = RewindableGraph
    result.rewind_settings = GraphSettings(shared, nodes, messages_key, tools, has_subgraph_memory(graph, tools))
    return cast(G, result)


class RewindableGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """`invoke` and the event streams all go through these two methods."""

    def __init__(self, *, rewind_settings: GraphSettings, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rewind_settings = rewind_settings

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        call = _Stream(self, input, config, options, None)
        try:
            following: Leg | Fork | None = call.first_leg()
            while leg := following:
                yield from call.events()
                following, inner = None, cast(Any, super(RewindableGraph, call.graph).stream(**call.arguments(leg)))
                try:
                    with closing(inner):
                        for chunk in inner:
                            yield from call.wanted(chunk)
                            if (event := call.root_checkpoint(chunk)) and (following := call.boundary(event)):
                                break
                    following = following or call.last_boundary()
                except GraphDrained:
                    if call.control.callers.drain_requested:
                        raise
                    following = call.host.drained()
        except BaseException as error:
            call.host.close(tool_interrupted=True, error=error)
            raise
        call.host.close()
        yield from call.events()

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        call = _Stream(self, input, config, options, asyncio.get_running_loop())
        try:
            following: Leg | Fork | None = await in_thread(call.first_leg)
            while leg := following:
                for each in call.events():
                    yield each
                arguments = await in_thread(call.arguments, leg)
                following, inner = None, cast(Any, super(RewindableGraph, call.graph).astream(**arguments))
                try:
                    async with aclosing(inner):
                        async for chunk in inner:
                            for each in call.wanted(chunk):
                                yield each
                            event = call.root_checkpoint(chunk)
                            if event and (following := await in_thread(call.boundary, event)):
                                break
                    following = following or await in_thread(call.last_boundary)
                except GraphDrained:
                    if call.control.callers.drain_requested:
                        raise
                    following = await in_thread(call.host.drained)
        except BaseException as error:
            await in_thread(call.host.close, tool_interrupted=True, error=error)
            raise
        await in_thread(call.host.close)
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
        self._in_subgraph = _subgraph_address(graph.config, config)
        self._call = call = Invocation(
            input=input,
            thread=resolved.thread,
            namespace=(),
            checkpoint_id=None if self._in_subgraph else resolved.checkpoint_id,
            channels={key: each for key, each in graph.channels.items() if isinstance(each, BaseChannel)},
            tools=graph.rewind_settings.tools,
            checkpointer=resolved.checkpointer,
            store=resolved.store,
            event_loop=event_loop,
        )
        self.host = GraphHost(graph.rewind_settings, call)
        self._plain, self.graph = graph, watched(graph, self.host.live)
        self.graph.config = graph.config and _without_address(graph.config)
        self.control = Control(self.host, options.get("control") or resolved.control)
        self._limit = resolved.recursion_limit
        # LangGraph counts two steps for taking an input, and lets a call that has none use them.
        self._most_steps = self._limit + (2 if input is None or isinstance(input, Command) else 0)
        self._is_first_leg = True
        heard = with_callback(with_callback(config, Callbacks(self.host)), self.host.command_marks())
        self._config = _without_address(heard)
        asked = options.get("stream_mode")
        asked = graph.stream_mode if asked is None else asked
        self._modes = [asked] if isinstance(asked, str) else list(asked)
        self._names_mode, self._names_graph = isinstance(asked, list), bool(options.get("subgraphs"))
        self._as_dicts = options.get("version") == "v2"
        self._options = options | {"stream_mode": [*self._modes, "checkpoints"], "control": self.control}

    def first_leg(self) -> Leg | Fork:
        if self._in_subgraph and not ("" in self._in_subgraph and is_present(self._call, self._in_subgraph)):
            raise RewindError(
                "That checkpoint is inside a subgraph, which is one step to AgentRewind, so the files of that moment "
                "were not saved. Nothing was run. To run the subgraph from its start, pass a config with no "
                f"checkpoint_ns and the outermost graph's checkpoint_id {self._in_subgraph.get('', 'before it')}."
            )
        return self.host.first_leg()

    def boundary(self, event: Mapping[str, Any]) -> Fork | None:
        """It blocks."""
        fork = self.host.boundary(event)
        if not (fork or self._is_first_leg) and self.host.steps > self._most_steps:
            raise self._out_of_steps()
        return fork

    def last_boundary(self) -> Fork | None:
        """It blocks."""
        if not (checkpoint_id := self.host.unannounced()):
            return None
        state = blocking(self._call, self._plain.get_state, self._plain.aget_state)(self._config_at(checkpoint_id))
        return self.host.boundary({"next": list(state.next), "config": state.config, "values": state.values})

    def arguments(self, leg: Leg | Fork) -> dict[str, Any]:
        """It blocks."""
        if isinstance(leg, Fork):
            leg = leg.make(self._plain, self._call, self._config_at(None))
        config = self._config_at(leg.checkpoint_id)
        # A run id names one call only.
        self._config.pop("run_id", None)
        if self.host.steps:
            self._is_first_leg, config["recursion_limit"] = False, self._most_steps - self.host.steps
            if config["recursion_limit"] < 1:
                raise self._out_of_steps()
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

    def _out_of_steps(self) -> GraphRecursionError:
        return GraphRecursionError(f"Recursion limit of {self._limit} reached, rewinds included.")

    def _config_at(self, checkpoint_id: str | None) -> RunnableConfig:
        own = {"thread_id": self._call.thread, "checkpoint_ns": "", LABEL: self.host.run_label}
        # Older versions take even an empty id for time travel, and run finished nodes again.
        address = {"checkpoint_id": checkpoint_id} if checkpoint_id else {}
        return {**self._config, "configurable": self._config["configurable"] | own | address}

    def _split(self, chunk: Any) -> tuple[Any, ...]:
        if self._as_dicts:
            return chunk["ns"], chunk["type"], chunk["data"]
        return tuple(chunk) if self._names_graph else ((), *chunk)

    def _join(self, namespace: tuple[str, ...], mode: str, payload: Any) -> Any:
        if self._as_dicts:
            return {"type": mode, "ns": namespace, "data": payload}
        prefix = [namespace] * self._names_graph + [mode] * self._names_mode
        return (*prefix, payload) if prefix else payload


def _without_address(config: RunnableConfig) -> RunnableConfig:
    """Each leg has an address of its own."""
    given = config.get("configurable", {})
    return {**config, "configurable": {key: given[key] for key in given if key not in _ADDRESS}}


def _subgraph_address(*configs: RunnableConfig | None) -> dict[str, str]:
    """By namespace, the checkpoint that the caller named inside a subgraph, and those around it."""
    given = {key: value for each in configs if each for key, value in each.get("configurable", {}).items()}
    if not (given.get("checkpoint_ns") and given.get("checkpoint_id")):
        return {}
    return {**(given.get("checkpoint_map") or {}), given["checkpoint_ns"]: given["checkpoint_id"]}


def _require_forks(config: ResolvedConfig, options: Mapping[str, Any]) -> None:
    if config.is_nested:
        raise RewindError("A rewindable graph cannot be a subgraph. Pass the outermost graph to `rewindable`.")
    if not config.checkpointer:
        raise RewindError("A rewindable graph needs a checkpointer. Compile it with one, such as InMemorySaver().")
    if config.thread is None:
        raise RewindError('A rewindable graph needs a thread. Pass {"configurable": {"thread_id": ...}}.')
    if (options.get("durability") or config.durability) == "exit" or options.get("checkpoint_during") is False:
        raise RewindError('With durability="exit" there are no checkpoints to go back to. Use "async" or "sync".')
