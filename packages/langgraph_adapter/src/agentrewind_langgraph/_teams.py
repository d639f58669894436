"""Agents that are nodes of one graph, as under a supervisor or in a swarm, and take turns in the thread's run."""

import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage
from langgraph.errors import ParentCommand

from agentrewind.adapter import Context, Message, Token
from agentrewind_langgraph import _team_notes
from agentrewind_langgraph._internals.graphs import Invocation
from agentrewind_langgraph._internals.nesting import AgentLoop
from agentrewind_langgraph._settings import Settings
from agentrewind_langgraph._state import goes_forward
from agentrewind_langgraph._team_notes import Note

_KEYS_THAT_FOLLOW = ("messages", "active_agent")
"""A swarm's active agent stays the one that has rewound, and goes on with the work."""

_handed_on: WeakKeyDictionary[Any, list[Note]] = WeakKeyDictionary()
"""By the loop of the team's present invocation."""


@dataclass(frozen=True)
class _Visit:
    """One agent's stretch of work, from a hand-off to the next. Its state keeps this through interrupts."""

    id: str
    notes: str = "[]"
    has_left: bool = False
    """Whether a rewind has gone back to before it began."""


class Member:
    """One agent's place in its team. `settings_of` gives those of a middleware, if it is AgentRewind's."""

    def __init__(
        self,
        loop: AgentLoop,
        call: Invocation,
        settings: Settings,
        settings_of: Callable[[object], Settings | None],
        kept: str | None,
    ) -> None:
        """`kept` is the agent's `visit`, if it is going on after an interrupt or a crash."""
        self._loop, self._settings, self._settings_of = loop, settings, settings_of
        self._visit = _Visit(*json.loads(kept)) if kept else _Visit(uuid.uuid4().hex)
        self.is_arriving = kept is None
        self._is_first = loop.root.key not in _handed_on
        self._own: Note | None = None
        if not self._is_first:
            self._others = list(_handed_on[loop.root.key])
        elif kept:
            self._others = _team_notes.loads(self._visit.notes)
        else:
            root = loop.outermost(call)
            is_resuming = loop.root.is_resuming and not root.is_travelling
            self._others = _team_notes.recall(root, loop.root.first_checkpoint_id, is_resuming=is_resuming)

    def label_for(self, place: str) -> str | None:
        """Finds the team's run in this workspace, which may since have a new sandbox or another replica's path."""
        self._own = self._own or next((each for each in self._others if each.place == place), None) or self._moved()
        self._others = [each for each in self._others if each is not self._own]
        return self._own.label if self._own else None

    def position(self, transcript: Sequence[Message]) -> Token | None:
        """For an agent that is arriving. None if the team has not worked here."""
        if not (own := self._own):
            return None
        # Unless it was handed on just now, the run may have gone further, with work that the team never got.
        return Token(own.token, () if own.was_cut else transcript, travelling=self._is_first or own.token is None)

    def advance(self, place: str, label: str, token: str | None) -> str:
        """Call as the token changes. Returns the `visit` to keep in the agent's state."""
        # Before the first checkpoint, a run of that name may be another conversation's.
        if token:
            self._own = Note(place, label, token, sorted({self._loop.path, *(self._own.agents if self._own else ())}))
        notes = [*self._others, *filter(None, [self._own])]
        self._loop.stamp(_team_notes.metadata(notes, self._loop.root.checkpoint_id))
        self._visit = replace(self._visit, notes=_team_notes.dumps(notes))
        return json.dumps(astuple(self._visit))

    def leave(self, error: BaseException | None) -> None:
        """Call as the agent's loop ends, and before its node does."""
        is_done = error is None or isinstance(error, ParentCommand)
        notes = [*self._others, *([replace(self._own, was_cut=not is_done)] if self._own else ())]
        _handed_on[self._loop.root.key] = notes
        self._loop.root.stamp(_team_notes.metadata(notes))
        if is_done and self._visit.has_left and self._loop.has_parents_messages:
            messages = list(self._loop.state_channels["messages"].get())
            # A hand-off adds its own call, with the result, if it wants them kept.
            if error and messages and isinstance(messages[-1], AIMessage) and messages[-1].tool_calls:
                messages.pop()
            self._loop.replace_parents_messages(messages)

    # Rewinds.

    @property
    def pointer(self) -> list[Any]:
        """Kept with each checkpoint."""
        return [self._visit.id, self._loop.has_parents_messages]

    def restored(self, context: Context) -> None:
        self._visit = replace(self._visit, has_left=self._visit.has_left or not self._is_own(context))

    def left_behind(self, context: Context) -> str | None:
        """What of the team could not go back to that context, if anything."""
        parent = self._loop.parent
        if parent is None or self._is_own(context):
            return None
        if parent.parent:
            return "the team is itself inside another graph"
        if not self._loop.has_parents_messages or (context.pointer and not context.pointer[1]):
            return "the agents do not all share the team's messages"
        for key, channel in parent.state_channels.items():
            if key not in _KEYS_THAT_FOLLOW and not goes_forward(key, channel, self._settings.carry):
                return f"the team's state also has `{key}`"
        return "the team also works in another workspace" if self._others else None

    def _is_own(self, context: Context) -> bool:
        return bool(context.pointer) and context.pointer[0] == self._visit.id

    def _moved(self) -> Note | None:
        """That of the agents which were given the same `workspace`. Others may each have a sandbox of their own."""
        if not self._others:
            return None
        found = [(path, each) for path, owner in self._loop.middleware() if (each := self._settings_of(owner))]
        strangers = {path for path, each in found if not _are_alike(each.workspace, self._settings.workspace)}
        peers = {self._loop.path, *(path for path, _ in found)} - strangers
        return next((each for each in self._others if not peers.isdisjoint(each.agents)), None)


def _are_alike(one: object, other: object) -> bool:
    """Each agent may have its own `Sandbox` around one backend."""
    return bool(getattr(one, "backend", one) == getattr(other, "backend", other))
