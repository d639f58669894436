"""A conversation as the core's `Harness`. A context points at an event, and going back moves the branch to it."""

from collections.abc import Collection
from typing import Any, cast

from openhands.sdk import ImageContent, LocalConversation
from openhands.sdk import Message as ChatMessage
from openhands.sdk.conversation.state import ConversationState
from openhands.sdk.event import ActionEvent, MessageEvent

from agentrewind import RewindError
from agentrewind.adapter import Branch, Context, Harness, Message
from agentrewind_openhands import _private, _tool_state
from agentrewind_openhands._branch import ActiveBranch, locked
from agentrewind_openhands._command import Command
from agentrewind_openhands._tool_state import UndoHistories
from agentrewind_openhands._transcript import Transcriber

_BROWSER = "The browser was not rewound: its tabs, cookies and logins are as you left them."


class ConversationHarness(ActiveBranch, Harness):
    name = "OpenHands"

    def __init__(self, conversation: LocalConversation, transcribe: Transcriber, undo: UndoHistories) -> None:
        super().__init__(conversation)
        self._transcribe, self._undo = transcribe, undo
        self.answering: Command | None = None
        """The next note is the answer to this command."""

    def position(self) -> Branch:
        self.drop_bookmark()
        return Branch(self._transcribe(self.state.active_branch()))

    def save(self) -> Context:
        pointer = self.set_bookmark()
        return Context(self._transcribe(self.state.view.events), _tool_state.capture(self.conversation), pointer)

    def check(self, context: Context) -> None:
        if not self.has_event(context.pointer):
            raise RewindError("This conversation's event log no longer has the events of that checkpoint.")

    @locked
    def restore(self, context: Context) -> str | None:
        # Under `arun`, these came while the files were going back, so the core has not read them.
        late = [message for message in self._transcribe(self.recent()) if message.role == "user"]
        self.navigate(context.pointer)
        self.realigned(context)
        events = self.state.active_branch()
        self.state.last_user_message_id = next((each.id for each in reversed(events) if each.source == "user"), None)
        # The SDK would take the next step as consent, and run them.
        self.reject(ConversationState.get_unmatched_actions(events), "It had not run when this checkpoint was saved.")
        for message in late:
            self.append(message)
        return _BROWSER if self._used_browser_outside({event.id for event in events}) else None

    @locked
    def realigned(self, context: Context) -> None:
        events = self.state.active_branch()
        _tool_state.restore(self.conversation, context.state)
        _tool_state.match_skills(self.state, events)
        self._undo.restore({event.id for event in events})
        self.drop_bookmark()

    @locked
    def append(self, message: Message) -> None:
        if message.role == "user":
            cast(Any, self.conversation).send_message(message.original.llm_message, message.original.sender)
            return
        pictures = [ImageContent(**each) for each in message.attachments]
        said = ChatMessage(role="user", content=[self.masked(message.text), *pictures])
        event_id, self.answering = self.answering.answer_id if self.answering else message.id, None
        _private.emit(self.conversation, MessageEvent(id=event_id, source="environment", llm_message=said))

    def _used_browser_outside(self, kept: Collection[str]) -> bool:
        actions = (event for event in self.state.events if isinstance(event, ActionEvent))
        return any(event.tool_name.startswith("browser") and event.id not in kept for event in actions)
