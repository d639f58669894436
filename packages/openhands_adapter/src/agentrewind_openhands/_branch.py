"""The active branch of a conversation's event tree, read as a context and put back from one."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any, Concatenate, Literal, NamedTuple, cast

from openhands.sdk import ImageContent, LocalConversation, TextContent
from openhands.sdk import Message as ChatMessage
from openhands.sdk.conversation.state import ConversationExecutionStatus, ConversationState
from openhands.sdk.event import ActionEvent, Event, MessageEvent, PauseEvent

from agentrewind import RewindError
from agentrewind.adapter import Change, Context, Message
from agentrewind_openhands import _command, _internals, _tool_state
from agentrewind_openhands._command import Command
from agentrewind_openhands._settings import NAME
from agentrewind_openhands._tool_state import UndoHistories
from agentrewind_openhands._transcript import Transcriber

_BROWSER = "The browser was not rewound: its tabs, cookies and logins are as you left them."


class _Reading(NamedTuple):
    """Where the context was last read, so that a step need not walk the whole branch."""

    pointer: str | None = None
    place_in_log: int = 0
    pending: Sequence[ActionEvent] = ()


def _locked[**P](change: Callable[Concatenate["Branch", P], None]) -> Callable[Concatenate["Branch", P], None]:
    """Under `arun`, the state's lock belongs to the event loop's thread, so a change is made there."""

    @wraps(change)
    def locked(self: "Branch", /, *args: P.args, **kwargs: P.kwargs) -> None:
        def make() -> None:
            with self._state:
                change(self, *args, **kwargs)

        async def on_loop() -> None:
            make()

        return asyncio.run_coroutine_threadsafe(on_loop(), self.loop).result() if self.loop else make()

    return locked


class Branch:
    def __init__(self, conversation: LocalConversation, transcribe: Transcriber, undo: UndoHistories) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        """Set while a worker thread acts for that loop."""
        self._conversation = conversation
        self._state = conversation.state
        self._transcribe = transcribe
        self._undo = undo
        self._read = _Reading()
        self._unseen: list[str] = []
        """User messages that came in mid-turn, and have been in no request yet."""

    def messages(self) -> list[Message]:
        """All of them, whether or not they have been condensed."""
        return self._transcribe(self._state.active_branch())

    def context(self) -> Context:
        self._unseen += self._newly_said()
        events, pointer = self._state.events, self._last_before_commands()
        self._read = _Reading(pointer, events.get_index(pointer), self.pending())
        return Context(self._transcribe(self._state.view.events), _tool_state.capture(self._conversation), pointer)

    def recent(self) -> list[Event] | None:
        """The events since the context was read, or None if someone has moved to another branch."""
        if self._read.pointer is None:
            return self._state.active_branch()
        tail = self._state.active_branch(limit=len(self._state.events) - self._read.place_in_log)
        return next((tail[place + 1 :] for place, event in enumerate(tail) if event.id == self._read.pointer), None)

    def forget_reading(self) -> None:
        self._read = _Reading()

    def mark_seen(self) -> None:
        self._unseen = []

    def was_paused(self) -> bool:
        return any(isinstance(event, PauseEvent) for event in self.recent() or [])

    def verdict(self) -> str | None:
        status: str | None = self._state.agent_state.get(NAME, {}).get("status")
        return status

    def has_news(self) -> bool:
        return any(message.role != "note" for message in self._transcribe(self.recent() or []))

    def pending(self) -> list[ActionEvent]:
        return ConversationState.get_unmatched_actions([*self._read.pending, *(self.recent() or [])])

    def commands(self) -> list[Command]:
        """Those that still await an answer. One that the agent has replied to is from before AgentRewind was on."""
        events = self.recent() or []
        if self._read.pointer is None:
            replied = max((place for place, event in enumerate(events) if event.source == "agent"), default=0)
            events = events[replied:]
        found = filter(None, map(_command.parse, events))
        return [each for each in found if not self._event(each.answer_id)]

    def is_blocked(self, command: Command | None = None) -> bool:
        """Whether a hook has refused this message, or else the user's last."""
        return (command.event.id if command else self._state.last_user_message_id) in self._state.blocked_messages

    def can_restore(self, context: Context) -> None:
        if not self._event(context.pointer):
            raise RewindError("This conversation's event log no longer has the events of that checkpoint.")

    @_locked
    def apply(self, change: Change, answering: Command | None = None) -> None:
        if change.restore:
            self._go_back(change, change.restore, answering)
        elif change.message:
            self._say("environment", change.message, answering)

    @_locked
    def match(self, context: Context) -> None:
        """For when the conversation was already there, and the environment has followed."""
        self._match(context)

    @_locked
    def reply(self, command: Command, text: str) -> None:
        """For the person alone. It goes on a side branch, which the model never sees."""
        back = self._last_before_commands()
        self._say("agent", text, command)
        self._navigate(back)
        _tool_state.match_skills(self._state, self._state.active_branch())

    @_locked
    def reject_pending(self, reason: str) -> None:
        self._conversation.reject_pending_actions(reason)

    @_locked
    def report(self, run: str, status: str | None) -> None:
        self._state.agent_state = self._state.agent_state | {NAME: {"run": run, "status": status}}

    @_locked
    def set_status(self, status: ConversationExecutionStatus) -> None:
        self._state.execution_status = status

    def _go_back(self, change: Change, target: Context, answering: Command | None) -> None:
        # Unless a person asked, the memory quotes what the user had said by the time that the context was read.
        quoted = (change.event or {}).get("by") in ("model", "stall")
        unseen = {*change.carried, *self._newly_said(), *([] if quoted else self._unseen)}
        before = self._state.active_branch()
        self._navigate(target.pointer)
        branch = self._match(target)
        kept = {event.id for event in branch}
        left = [event for event in before if isinstance(event, MessageEvent) and event.id not in kept]
        self._state.last_user_message_id = next((each.id for each in reversed(branch) if each.source == "user"), None)
        # The SDK would take the next step as consent, and run them.
        if ConversationState.get_unmatched_actions(branch):
            self._conversation.reject_pending_actions("It had not run when this checkpoint was saved.")
        if text := change.message:
            said = [part for each in left if quoted and each.id not in unseen for part in each.llm_message.content]
            text += f"\n\n{_BROWSER}" if self._used_browser_outside(kept) else ""
            self._say("environment", text, answering, [part for part in said if isinstance(part, ImageContent)])
        for event in left:
            if event.id in unseen:
                cast(Any, self._conversation).send_message(event.llm_message, event.sender)
                self._unseen.append(str(self._state.last_user_message_id))

    def _newly_said(self) -> list[str]:
        since = self._read.pointer and self.recent()
        return [message.id for message in self._transcribe(since or []) if message.role == "user"]

    def _navigate(self, event_id: str) -> None:
        """`navigate_to` hides calls that have no result yet, and their results would then reach the model alone."""
        branch = self._state.events.path_to_root(event_id)
        waiting = ConversationState.get_unmatched_actions(branch)
        batch = {event.llm_response_id for event in waiting}
        starts = (event for event in branch if isinstance(event, ActionEvent) and event.llm_response_id in batch)
        self._conversation.navigate_to(next(starts).parent_id if waiting else event_id)
        self._state.leaf_event_id = event_id

    def _match(self, context: Context) -> list[Event]:
        branch = self._state.active_branch()
        _tool_state.restore(self._conversation, context.state)
        _tool_state.match_skills(self._state, branch)
        self._undo.restore({event.id for event in branch})
        self.forget_reading()
        return branch

    def _say(
        self,
        source: Literal["agent", "environment"],
        text: str,
        answering: Command | None,
        images: Sequence[ImageContent] = (),
    ) -> None:
        masked = TextContent(text=self._state.secret_registry.mask_secrets_in_output(text))
        message = ChatMessage(role="assistant" if source == "agent" else "user", content=[masked, *images])
        event = MessageEvent(source=source, llm_message=message)
        if answering:
            event = event.model_copy(update={"id": answering.answer_id})
        if source == "environment":
            self._transcribe.note(event, text)
        _internals.emit(self._conversation, event)

    def _leaf(self) -> Event:
        if not (tail := self._state.active_branch(limit=1)):
            raise RewindError("The conversation was moved to before its system prompt. Navigate to one of its events.")
        return tail[0]

    def _last_before_commands(self) -> str:
        event = self._leaf()
        while _command.parse(event) and (parent := self._event(event.parent_id or "")):
            event = parent
        return event.id

    def _event(self, event_id: str) -> Event | None:
        try:
            return self._state.events[self._state.events.get_index(event_id)]
        except KeyError:
            return None

    def _used_browser_outside(self, kept: Collection[str]) -> bool:
        actions = (event for event in self._state.events if isinstance(event, ActionEvent))
        return any(event.tool_name.startswith("browser") and event.id not in kept for event in actions)
