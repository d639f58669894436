"""OpenHands' events in the core's terms."""

from collections.abc import Callable, Iterable
from typing import Any

from openhands.sdk.event import (
    ActionEvent,
    Condensation,
    Event,
    LLMConvertibleEvent,
    MessageEvent,
    ObservationBaseEvent,
    ObservationEvent,
    SystemPromptEvent,
)
from openhands.sdk.llm import ImageContent, content_to_str
from openhands.sdk.mcp.definition import MCPToolAction

from agentrewind.adapter import Message, ToolCall
from agentrewind_openhands import _command

_NO_FAILURE = (0, None, -1)
"""Exit codes. The last is a command that is still running."""


def call_of(event: ActionEvent) -> ToolCall:
    arguments: dict[str, Any] = {}
    if isinstance(event.action, MCPToolAction):
        arguments = event.action.data
    elif event.action is not None:
        arguments = event.action.model_dump(mode="json", exclude_defaults=True, exclude={"kind"})
    if event.tool_name == "terminal" and not arguments.get("command") and not arguments.get("reset"):
        # It only looks at a running command, and a call with no arguments is never taken for a loop.
        arguments = {}
    return ToolCall(event.tool_call_id, event.tool_name, arguments)


class Transcriber:
    """Events never change, so each is converted once."""

    def __init__(self) -> None:
        self._messages: dict[str, Message | None] = {}

    def __call__(self, events: Iterable[Event]) -> list[Message]:
        known = self._messages
        found = (known[each.id] if each.id in known else known.setdefault(each.id, _neutral(each)) for each in events)
        return [message for message in found if message]

    def watching(self, on_event: Callable[[Event], None]) -> Callable[[Event], None]:
        """For a step, in which the SDK writes some messages in the user's name, such as a critic's feedback."""

        def watch(event: Event) -> None:
            if isinstance(event, MessageEvent) and event.source == "user":
                self._messages[event.id] = Message(event.id, "note", _text(event))
            on_event(event)

        return watch


def _neutral(event: Event) -> Message | None:
    match event:
        case ActionEvent():
            return Message(event.id, "assistant", "\n".join(each.text for each in event.thought), [call_of(event)])
        case ObservationEvent(observation=result):
            failed = result.is_error or getattr(result, "exit_code", None) not in _NO_FAILURE
            return Message(event.id, "tool", result.text, answers=event.tool_call_id, failed=failed)
        case ObservationBaseEvent():
            return Message(event.id, "tool", _text(event), answers=event.tool_call_id, failed=True)
        case SystemPromptEvent():
            return Message(event.id, "system", event.system_prompt.text)
        case MessageEvent(source="agent"):
            return Message(event.id, "assistant", _text(event))
        case MessageEvent(source="user"):
            pictures = [each.model_dump() for each in event.llm_message.content if isinstance(each, ImageContent)]
            said = Message(event.id, "user", _text(event), attachments=pictures, original=event)
            return None if _command.parse(event) else said
        case Condensation(has_summary_metadata=True):
            return _neutral(event.summary_event)
        case LLMConvertibleEvent():
            return Message(event.id, "note", _text(event))
    return None


def _text(event: LLMConvertibleEvent) -> str:
    # Without the skills that a message triggered, which are not the person's words.
    message = event.llm_message if isinstance(event, MessageEvent) else event.to_llm_message()
    return "\n".join(content_to_str(message.content))
