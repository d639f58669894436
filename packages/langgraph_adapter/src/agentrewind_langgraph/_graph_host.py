"""The harness for one invocation of a rewindable graph, whose state can change only between two legs."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.constants import START
from langgraph.runtime import RunControl
from langgraph.types import Command

from agentrewind import RewindError
from agentrewind.adapter import Answer, Context, Mark, Message, ToolCall
from agentrewind_langgraph import _messages, _storage
from agentrewind_langgraph._file_tools import FILES
from agentrewind_langgraph._host import Host, ModelWait
from agentrewind_langgraph._internals.graphs import Invocation
from agentrewind_langgraph._settings import Settings
from agentrewind_langgraph._state import goes_forward, replacing


@dataclass(frozen=True)
class GraphSettings:
    shared: Settings
    at: Sequence[str]
    messages_key: str
    tools: list[Any]


@dataclass(frozen=True)
class Leg:
    """One call of LangGraph's own `stream`. A change of state ends a leg, and the next starts from a fork."""

    input: Any
    checkpoint_id: str | None
    drops_nodes: bool = False
    """Whether the nodes that would run next at that checkpoint are dropped first, so that the graph ends."""


@dataclass
class _Superstep:
    """The nodes that run between two checkpoints of the root graph."""

    checkpoint_id: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)
    is_alone: bool = False
    """Whether it is one node, which has started no tool."""
    subgraph_messages: Sequence[Any] = ()
    """What a model in a subgraph was last given. The root's state gets none of it until the subgraph ends."""


class GraphHost(Host):
    def __init__(self, settings: GraphSettings, call: Invocation) -> None:
        super().__init__(settings.shared, call)
        self.is_draining = False
        """Set once a rewind or giving up is accepted, so that subgraphs stop too."""
        self.steps = 0
        self._at, self._messages_key = settings.at, settings.messages_key
        self._now = _Superstep()
        self._resumed_at: str | None = None
        self._is_realigned = self._has_ended = False
        self._written: dict[str, set[str]] = {}
        """The keys of each checkpoint of this turn, which the checkpointer may still be writing."""
        self._restored: Context | None = None
        self._appended: list[Message] = []
        """These two wait for the next leg."""
        self._events: list[Mapping[str, Any]] = []

    # What the core asks.

    def position(self) -> Mark:
        # `update_state` makes checkpoints that no turn has seen, and moves no files.
        seen = (each for each in _storage.lineage(self._call) if each.metadata.get("source") != "update")
        return Mark(next((each.checkpoint["id"] for each in seen), None), self._call.is_travelling)

    def realigned(self, context: Context) -> None:
        self._is_realigned = True

    def save(self) -> Context | None:
        if self._restored or self._appended:
            return None
        transcript = _messages.transcript(self.messages)
        if self.is_draining:
            known = {message.id for message in transcript}
            inner = _messages.transcript(self._now.subgraph_messages)
            transcript += [each for each in inner if each.id not in known and each.role in ("assistant", "tool")]
        return Context(transcript, pointer=self._now.checkpoint_id or None)

    def check(self, context: Context) -> None:
        self._keys_at(context.pointer)

    def restore(self, context: Context) -> str | None:
        self._restored = context
        return self._file_tools.remark(self._kept_files())

    def append(self, message: Message) -> None:
        self._appended.append(message)

    def announce(self, event: Mapping[str, Any]) -> None:
        self._events.append(event)

    # What the stream asks.

    def first_leg(self) -> Leg:
        call = self._call
        with self._lock:
            self._require_running()
            start = _storage.read_checkpoint(call, call.checkpoint_id)
            if call.checkpoint_id and not start:
                raise RewindError(f"The thread has no checkpoint {call.checkpoint_id}, so nothing was run.")
            self._open(has_middleware=False)
            self._resumed_at = self.turn.last_mark
        if self._is_realigned and start:
            # Naming the checkpoint makes LangGraph run every node of the step, the finished ones too.
            return Leg(call.input if call.resume is None else None, start.checkpoint["id"])
        return Leg(call.input, call.checkpoint_id)

    def boundary(self, event: Mapping[str, Any]) -> Leg | None:
        """No node is running. Returns the leg to start in place of the nodes that come next."""
        upcoming, here, values = event["next"], event["config"]["configurable"]["checkpoint_id"], event["values"]
        with self._lock:
            self._require_running()
            self._now = _Superstep(here, values if isinstance(values, Mapping) else vars(values), len(upcoming) == 1)
            self._written[here] = set(self._now.values)
            self.is_draining = False
            if not self.steps:
                self._report_reviews(self.messages)
            # After an interrupt, some nodes of the step may have run already.
            is_resumed, self._resumed_at = here == self._resumed_at, None
            if upcoming != [START] and not self._has_ended:
                if self.turn.gave_up and (leg := self._give_up(here)):
                    return leg
                is_at = not is_resumed and any(node in self._at for node in upcoming)
                if (is_at or self.turn.rewind_asked) and (leg := self._before_model(here)):
                    return leg
                if not upcoming and not is_resumed and (leg := self._finish(here)):
                    return leg
            self.turn.mark(here)
            if upcoming and upcoming != [START]:
                self.steps += 1
            return None

    def drained(self) -> Leg:
        """The graph has stopped for a rewind, or to give up. If a rewind fails, it goes on from where it stopped."""
        with self._lock:
            self._require_running()
            leg = self._give_up(self._now.checkpoint_id) if self.turn.gave_up else self._before_model(None)
            self.is_draining = False
            return leg or Leg(None, None)

    def take_events(self) -> list[Mapping[str, Any]]:
        """The event of the end waits until the workspace has been released."""
        if self._has_ended and not self._closed.is_set():
            return []
        events, self._events = self._events, []
        return events

    # What the nodes ask.

    def answer(self, call: ToolCall, cancelled: threading.Event | None) -> Answer:
        answer = super().answer(call, cancelled)
        self.is_draining = self.turn.rewind_asked or self.turn.gave_up
        return answer

    def tool_starts(self, call: ToolCall) -> None:
        """A callback cannot surround the tool, so the step counts as working from here to its end."""
        with self.turn.tool(call):
            self._now.is_alone = False

    def model_starts(self, messages: Sequence[Any], *, in_subgraph: bool) -> bool:
        """Whether nothing else of the graph can be at work while the model is."""
        if in_subgraph:
            self._now.subgraph_messages = messages
            self._report_reviews(messages)
        self._interrupts = ()
        return self._now.is_alone and not in_subgraph

    @property
    def messages(self) -> Sequence[Any]:
        return self._now.values.get(self._messages_key) or ()

    def _before_model(self, here: str | None) -> Leg | None:
        return self._next_leg(here) if self.turn.before_model() == "enter again" else None

    def _finish(self, here: str) -> Leg | None:
        verdict = self.turn.finish()
        self._has_ended = verdict.over
        if not verdict.message:
            return None if verdict.over else self._before_model(here)
        if not verdict.over:
            return self._next_leg(here, goto=self._at[0])
        self.turn.mark(here)
        return self._next_leg(here)

    def _give_up(self, here: str) -> Leg | None:
        leg = self._finish(here)
        return leg and replace(leg, drops_nodes=self._has_ended)

    def _next_leg(self, here: str | None, goto: str | tuple[()] = ()) -> Leg:
        restored, appended = self._restored, self._appended
        self._restored, self._appended = None, []
        as_dict = bool(self.messages) and isinstance(self.messages[-1], dict)
        update = self._going_forward(restored.pointer) if restored else {}
        if restored and (kept := self._kept_files()):
            update[FILES] = kept
        update[self._messages_key] = [_messages.native(each, as_dict=as_dict) for each in appended]
        return Leg(Command(update=update, goto=goto), restored.pointer if restored else here)

    def _kept_files(self) -> dict[str, Any]:
        is_in_root = FILES in self._call.channels
        return self._file_tools.kept(self.messages, self._now.values.get(FILES) or {}) if is_in_root else {}

    def _going_forward(self, target: str) -> dict[str, Any]:
        channels, filled = self._call.channels, self._keys_at(target)
        # A rewind that waited for this invocation must not swallow its input.
        update = dict(self._call.input) if not self.steps and isinstance(self._call.input, dict) else {}
        for key, value in self._now.values.items():
            if key in channels and goes_forward(key, channels[key], self._settings.carry):
                update[key] = replacing(channels[key], value, empty=key not in filled)
        return update

    def _keys_at(self, checkpoint_id: str) -> set[str]:
        """LangGraph would start an unknown checkpoint from an empty state."""
        if checkpoint_id in self._written:
            return self._written[checkpoint_id]
        if saved := _storage.read_checkpoint(self._call, checkpoint_id):
            return set(saved.checkpoint["channel_values"])
        raise RewindError("The graph's checkpointer no longer has the conversation at that checkpoint.")


class Control(RunControl):
    """Drains for a rewind or to give up, as well as for whatever the caller's own control asks."""

    def __init__(self, host: GraphHost, callers: RunControl | None) -> None:
        super().__init__()
        self.rewind_host = host
        self.callers = callers or RunControl()

    def request_drain(self, reason: str = "shutdown") -> None:
        self.callers.request_drain(reason)

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self.callers.drain_reason or ("rewind" if self.rewind_host.is_draining else None)


class Callbacks(ModelWait):
    """How the host hears of the tools and models inside the nodes."""

    _host: GraphHost

    def on_chat_model_start(self, serialized: dict[str, Any], messages: Any, **kwargs: Any) -> None:
        namespace = (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns", "|")
        if self._host.model_starts(messages[0], in_subgraph="|" in namespace):
            super().on_chat_model_start(serialized, messages, **kwargs)

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> None:
        """A node that reads the reply as a stream runs between its tokens."""
        self._waiting.close()

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        arguments = kwargs.get("inputs") or {"command": input_str}
        self._host.tool_starts(ToolCall(kwargs.get("tool_call_id") or "", serialized.get("name", ""), arguments))

    def on_tool_error(self, error: BaseException, **kwargs: Any) -> None:
        self._host.tool_raised(kwargs.get("tool_call_id") or "", error)
