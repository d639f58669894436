"""LangChain's messages in the core's terms, and back."""

import uuid
from base64 import b64encode
from collections import Counter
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
    """A message with the user's role that no person wrote, so that a rewind does not carry it along."""
    return HumanMessage(_NOTE_PREFIX + text, id=str(uuid.uuid4()))


def transcript(messages: Iterable[Any]) -> list[Message]:
    """The messages as AgentRewind reads them, which tells a person's from notes."""
    repeats, read = Counter[str](), []
    for position, original in enumerate(messages):
        message = original if isinstance(original, BaseMessage) else convert_to_messages([original])[0]
        read.append(_neutral(message, message.id or _made_up_id(message, position, repeats), original))
    return read


def native(message: Message, *, as_dict: bool = False) -> Any:
    """What goes into the state for a message that the core appends."""
    if message.original is not None:
        return message.original
    text = message.text
    content = [{"type": "text", "text": text}, *message.attachments] if message.attachments else text
    return {"role": "user", "content": content} if as_dict else HumanMessage(content, id=message.id)


def last_calls(messages: Sequence[Message]) -> Sequence[ToolCall]:
    return next((message.calls for message in reversed(messages) if message.role == "assistant"), ())


def _neutral(message: BaseMessage, id: str, original: Any) -> Message:
    # This runs for every message at every step, and `text` is slow.
    text = message.content if isinstance(message.content, str) else str(message.text)
    match message:
        case AIMessage():
            calls = [ToolCall(call["id"] or "", call["name"], call["args"]) for call in message.tool_calls]
            return Message(id, "assistant", text, calls, original=original)
        case ToolMessage():
            failed = message.status == "error"
            return Message(id, "tool", text, answers=message.tool_call_id, failed=failed, original=original)
        case SystemMessage():
            return Message(id, "system", text, original=original)
    if text.startswith(_NOTE_PREFIX) or "lc_source" in message.additional_kwargs:
        return Message(id, "note", text, original=original)
    return Message(id, "user", text, attachments=_attachments(message), original=original)


def _attachments(message: BaseMessage) -> list[dict[str, Any]]:
    """Some providers take a file as bytes, and as base64 alike."""
    return [
        {key: b64encode(value).decode() if isinstance(value, bytes) else value for key, value in block.items()}
        for block in (() if isinstance(message.content, str) else message.content)
        if isinstance(block, dict) and block.get("type") != "text"
    ]


def _made_up_id(message: BaseMessage, position: int, repeats: Counter[str]) -> str:
    """Only `add_messages` gives ids. Words repeat and need their position, but a file is known wherever it moves."""
    if not (isinstance(message, HumanMessage) and (attachments := _attachments(message))):
        return f"{position}-{_digest(message.text)}"
    digest = _digest(f"{message.text}{attachments}")
    repeats[digest] += 1
    return f"{digest}-{repeats[digest]}"


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:16]
