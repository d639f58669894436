"""LangChain's messages in the core's terms."""

import uuid
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)

from agentrewind.adapter import Message, ToolCall

_NOTE_PREFIX = "[AgentRewind] "


def note(text: str) -> HumanMessage:
    return HumanMessage(text, id=str(uuid.uuid4()))


def transcript(messages: Iterable[Any]) -> list[Message]:
    return [_neutral(position, message) for position, message in enumerate(convert_to_messages(messages))]


def pick(messages: Sequence[Any], ids: Sequence[str]) -> list[Any]:
    return [raw for raw, neutral in zip(messages, transcript(messages), strict=True) if neutral.id in ids]


def batch_of(call: ToolCall, messages: Sequence[Message]) -> Sequence[ToolCall]:
    """The calls that the model made together with this one."""
    last = next((message.calls for message in reversed(messages) if message.role == "assistant"), ())
    return last if any(each.id == call.id for each in last) else ()


def _neutral(position: int, message: BaseMessage) -> Message:
    text = str(message.text)
    # Only `add_messages` gives every message an id.
    key = message.id or f"{position}-{sha256(text.encode(errors='replace')).hexdigest()[:16]}"
    match message:
        case AIMessage():
            calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
            return Message(key, "assistant", text, calls)
        case ToolMessage():
            return Message(key, "tool", text, answers=message.tool_call_id, failed=message.status == "error")
        case SystemMessage():
            return Message(key, "system", text)
    generated = text.startswith(_NOTE_PREFIX) or "lc_source" in message.additional_kwargs
    return Message(key, "note" if generated else "user", text)
