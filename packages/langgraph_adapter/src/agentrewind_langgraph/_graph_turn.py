"""One invocation of a rewindable graph. Its methods block, so `astream` calls them in a thread."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.types import Command

from agentrewind import RewindError
from agentrewind.adapter import Change, Context, Recovery, ToolCall
from agentrewind_langgraph import _messages
from agentrewind_langgraph._internals import Invocation, resumes
from agentrewind_langgraph._settings import Settings, key_of
from agentrewind_langgraph._shells import require_covered
from agentrewind_langgraph._state import Channel, goes_forward, replacing

type Fetch = Callable[[str | None], CheckpointTuple | None]
"""Reads one of the thread's checkpoints, or its latest."""


class GraphSettings(Settings):
    tools: Sequence[Any] = ()
    harness = "rewindable"
    at: Sequence[str]
    messages_key: str


@dataclass
class Leg:
    """One call of LangGraph's own `stream`. A rewind ends a leg, and the next starts from a fork."""

    input: Any
    checkpoint_id: str | None
    events: list[Mapping[str, Any]] = field(default_factory=list)


class GraphTurn:
    def __init__(self, settings: GraphSettings, channels: Mapping[str, Any], call: Invocation, fetch: Fetch) -> None:
        self.workspace = ""
        self.draining = False
        """Set once a rewind is accepted, so that subgraphs stop too."""
        self.steps = 0
        self.last_events: list[Mapping[str, Any]] = []
        self._settings = settings
        self._channels: Mapping[str, Channel] = channels
        self._call = call
        self._fetch = fetch
        self._lock = threading.RLock()
        self._opened: Recovery | None = None
        self._closed = self._ended = False
        self._input: Any = None
        self._values: Mapping[str, Any] = {}
        self._context = Context([])
        self._resumed_at: str | None = None
        self._alone = False
        self._written: dict[str, set[str]] = {}
        """The keys of each checkpoint of this turn, which the checkpointer may still be writing."""

    @property
    def recovery(self) -> Recovery:
        assert self._opened is not None
        return self._opened

    def open(self, graph_input: Any) -> Leg:
        call = self._call
        with self._lock:
            if self._closed:
                raise RewindError("The graph was stopped.")
            start = self._fetch(call.checkpoint_id)
            if call.checkpoint_id and start is None:
                raise RewindError(f"The thread has no checkpoint {call.checkpoint_id}, so nothing was run.")
            place = self._settings.workspace(call.thread)
            require_covered(self._settings.tools, place, has_middleware=False)
            self.workspace = key_of(place)
            self._opened = self._settings.open(place, call.thread, (), (call.checkpointer, call.store))
            marked = start
            while marked and marked.metadata.get("source") == "update":
                parent = marked.parent_config
                marked = self._fetch(parent["configurable"]["checkpoint_id"]) if parent else None
            travelling = bool(call.checkpoint_id) and not resumes(graph_input)
            again = self.recovery.begin_at(marked.checkpoint["id"] if marked else None, travelling=travelling)
            self._input, self._resumed_at = graph_input, self.recovery.marked
        if again and start:
            # Naming the checkpoint makes LangGraph run every node of the step, the finished ones too.
            return Leg(None if resumes(graph_input) else graph_input, start.checkpoint["id"])
        return Leg(graph_input, call.checkpoint_id)

    def close(self, *, cut: bool) -> None:
        with self._lock:
            self._closed = True
            if self._opened:
                self._opened.close(cut=cut)

    def boundary(self, event: Mapping[str, Any]) -> Leg | None:
        """No node is running. Returns the leg to start in place of the nodes that come next."""
        with self._lock:
            upcoming, checkpoint_id = event["next"], event["config"]["configurable"]["checkpoint_id"]
            values = event["values"]
            self._values = values if isinstance(values, Mapping) else vars(values)
            self._written[checkpoint_id] = set(self._values)
            self._context = Context(_messages.transcript(self._listed), pointer=checkpoint_id)
            self._alone = len(upcoming) == 1
            # After an interrupt, some nodes of the step may have run already.
            resumed, self._resumed_at = checkpoint_id == self._resumed_at, None
            if upcoming != [START] and not self._ended:
                at = not resumed and any(node in self._settings.at for node in upcoming)
                if (at or self.recovery.rewind_asked) and (leg := self._step(checkpoint_id)):
                    return leg
                if not upcoming and not resumed and (leg := self._submit(checkpoint_id)):
                    return leg
            if not resumed:
                self.recovery.mark(checkpoint_id)
            if upcoming and upcoming != [START]:
                self.steps += 1
                self.recovery.acting()
            return None

    def drained(self) -> Leg:
        """A subgraph has stopped for a rewind. If that fails, it goes on from where it stopped."""
        with self._lock:
            return self._step(None) or Leg(None, None)

    def acting(self, call: ToolCall) -> None:
        self._alone = False
        self.recovery.acting(call)

    def waiting_for_model(self, waiting: bool) -> None:
        """What changes while the only running node waits for its model is someone else's doing."""
        if not waiting:
            self.recovery.acting()
        elif self._alone:
            self.recovery.idle()

    def answer(self, call: ToolCall) -> tuple[str, bool]:
        result = self.recovery.answer(call, _messages.batch_of(call, self._context.transcript))
        self.draining = self.recovery.rewind_asked
        return result

    @property
    def _listed(self) -> Sequence[Any]:
        return self._values.get(self._settings.messages_key) or ()

    def _step(self, here: str | None) -> Leg | None:
        self.draining = False
        if not (change := self.recovery.step(self._context, self._keys_at)):
            return None
        update = self._adding(change.message, change.carried)
        events = [change.event] if change.event else []
        if not change.restore:
            return Leg(Command(update=update), here, events)
        return Leg(Command(update=self._carried(change) | update), change.restore.pointer, events)

    def _submit(self, here: str) -> Leg | None:
        verdict = self.recovery.submit(self._context)
        if verdict.status == "continue":
            if verdict.message:
                return Leg(Command(update=self._adding(verdict.message), goto=self._settings.at[0]), here)
            return self._step(here)
        self._ended, self.last_events = True, [verdict.event]
        if verdict.message:
            self.recovery.mark(here)
            return Leg(Command(update=self._adding(verdict.message)), here)
        return None

    def _adding(self, text: str | None, carried: Sequence[str] = ()) -> dict[str, Any]:
        new: list[Any] = []
        if text:
            as_dicts = self._listed and isinstance(self._listed[-1], dict)
            new.append({"role": "user", "content": text} if as_dicts else _messages.note(text))
        return {self._settings.messages_key: new + _messages.pick(self._listed, carried)}

    def _carried(self, change: Change) -> dict[str, Any]:
        assert change.restore is not None
        filled = self._keys_at(change.restore)
        # A rewind that waited for this invocation must not swallow its input.
        update = dict(self._input) if not self.steps and isinstance(self._input, dict) else {}
        for key, value in self._values.items():
            if key in self._channels and goes_forward(key, self._channels[key], self._settings.carry):
                update[key] = replacing(self._channels[key], value, empty=key not in filled)
        return update

    def _keys_at(self, context: Context) -> set[str]:
        """LangGraph would start an unknown checkpoint from an empty state."""
        if context.pointer in self._written:
            return self._written[context.pointer]
        if saved := self._fetch(context.pointer):
            return set(saved.checkpoint["channel_values"])
        raise RewindError("The graph's checkpointer no longer has the conversation at that checkpoint.")
