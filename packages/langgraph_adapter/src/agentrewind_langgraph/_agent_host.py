"""The harness for one invocation of an agent that has the middleware."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage
from langgraph.config import get_stream_writer

from agentrewind.adapter import Context, FromStore, Message, Token, ToolCall, Turn
from agentrewind_langgraph import _messages
from agentrewind_langgraph._file_tools import FILES
from agentrewind_langgraph._host import Host
from agentrewind_langgraph._internals.graphs import Invocation
from agentrewind_langgraph._settings import Settings
from agentrewind_langgraph._shells import ToolWatch
from agentrewind_langgraph._state import StateCodec

_TOKEN, _RUN, _STATUS = "rewind_token", "rewind_run", "rewind_status"

type State = Mapping[str, Any]
type Update = dict[str, Any]


class AgentHost(Host):
    def __init__(self, settings: Settings, call: Invocation) -> None:
        super().__init__(settings, call)
        self.model_may_end = True
        """Whether an end that comes now is the model's own choice, and not a limit's."""
        self.offered: set[str] = set()
        """The names of the turn's tools."""
        self._codec = StateCodec(call.channels, call.checkpointer, {_TOKEN, _RUN, _STATUS, *settings.carry})
        self._state: State = {}
        """As the present hook was given it."""
        self._restored: State | None = None
        self._appended: list[AnyMessage] = []
        """These two go into the hook's update."""
        self._saved: list[Any] = []
        """The objects of the state that was last saved, to tell cheaply whether a later hook replaced any."""

    # What the core asks.

    def position(self) -> Token | FromStore:
        if self._settings.resumes and not self._state.get(_TOKEN):
            return FromStore()
        return Token(self._state.get(_TOKEN), _messages.transcript(self.messages), self._call.is_travelling)

    def kept_label(self) -> str | None:
        return self._state.get(_RUN)

    def save(self) -> Context:
        values = self._values()
        self._saved = _objects(values)
        return self._codec.save(values)

    def check(self, context: Context) -> None:
        self._codec.load(context, self._state)

    def restore(self, context: Context) -> str | None:
        restored = self._codec.load(context, self._state)
        past = restored.get(FILES) or {}
        if kept := self._file_tools.kept(self.messages, self._state.get(FILES) or {}, past):
            restored[FILES] = {name: data for name, data in (past | kept).items() if data is not None}
        self._restored, self._appended = restored, []
        return self._file_tools.remark(kept)

    def append(self, message: Message) -> None:
        self._appended.append(_messages.native(message))

    def announce(self, event: Mapping[str, Any]) -> None:
        get_stream_writer()(event)

    # What the hooks ask.

    def enter(self, state: State) -> Turn:
        """Whichever hook comes first opens the turn, as an invocation may resume at any node."""
        with self._lock:
            self._require_running()
            self._state, self._restored, self._appended = state, None, []
            if not self._is_open:
                self._open(has_middleware=True)
                self.offered = {each["name"] for each in self.turn.tools}
                self._report_reviews(self.messages)
            return self.turn

    def before_model(self, state: State) -> Update | None:
        self.model_may_end = (turn := self.enter(state)).gave_up
        if turn.gave_up:
            return {"jump_to": "end"}
        turn.before_model()
        return self._update({_STATUS: None} if state.get(_STATUS) else {})

    def before_request(self, state: State, messages: Sequence[AnyMessage]) -> list[AnyMessage] | None:
        """What to add at the end of the request and of the state. None if the model need not be asked."""
        if (turn := self.enter(state)).rewind_due:
            return None
        # Only a message with the user's role can hold a memory.
        is_reminded = turn.remind(_messages.transcript(each for each in messages if isinstance(each, HumanMessage)))
        if not is_reminded and [*map(id, self._saved)] != [*map(id, _objects(self._values()))]:
            turn.amend()
        return self._appended

    def before_tool(self, state: State) -> Turn:
        # The model may have chosen a tool that ends the loop.
        self.model_may_end = True
        return self.enter(state)

    def watch(self, call: ToolCall) -> ToolWatch:
        return ToolWatch(self.turn, self._call.event_loop, call)

    def after_agent(self, state: State) -> Update | None:
        by_model, self.model_may_end = self.model_may_end, False
        verdict = self.enter(state).finish(by_model=by_model)
        return self._update({_STATUS: verdict.status} if verdict.over else {"jump_to": "model"})

    @property
    def messages(self) -> Sequence[Any]:
        return self._state.get("messages") or ()

    def _values(self) -> State:
        values = self._restored or self._codec.rewound(self._state)
        return {**values, "messages": [*values.get("messages", ()), *self._appended]}

    def _update(self, more: Update) -> Update | None:
        if self.turn.is_subagent:
            return None
        if self._restored:
            more |= self._codec.update(self._state, self._values())
        elif self._appended:
            more |= {"messages": self._appended}
        if self._state.get(_RUN) != self.run_label:
            more |= {_RUN: self.run_label}
        return more | {_TOKEN: self.turn.token}


def _objects(values: State) -> list[Any]:
    return [*values["messages"], *(values[key] for key in sorted(values) if key != "messages")]
