"""Estimates the tokens of OpenAI chat messages, and counts what happens in them."""

import json
import re
from typing import Any

import numpy as np

from agentrewind_bench._audit.attempts import Integers

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 4
_SPEAKERS = ("assistant", "user", "tool")
_ROLES = (*_SPEAKERS, "system", "developer", "function")
_ERROR = re.compile(r"error|exception|traceback|failed")
_COUNTS = (
    "tokens",
    *(f"{role} {unit}" for role in _SPEAKERS for unit in ("messages", "tokens")),
    "tool calls",
    "distinct tools",
    "repeated calls",
    "errors",
)


def running_counts(messages: Any) -> Integers:
    """Row k holds the totals of the first k messages. Raises ValueError for anything but chat messages."""
    if not isinstance(messages, list):
        raise ValueError("messages must be a list of chat messages")
    totals = dict.fromkeys(_COUNTS, 0)
    rows = [list(totals.values())]
    tools: set[str] = set()
    distinct_calls: set[tuple[str, str]] = set()
    for number, message in enumerate(messages, 1):
        try:
            role, text, calls = _role(message), _text(message.get("content")), _calls(message)
        except ValueError as error:
            raise ValueError(f"message {number} {error}") from None
        size = len("".join([text, *map("".join, calls)]).encode(errors="replace"))
        tokens = _TOKENS_PER_MESSAGE + -(-size // _BYTES_PER_TOKEN)
        totals["tokens"] += tokens
        if role in _SPEAKERS:
            totals[f"{role} messages"] += 1
            totals[f"{role} tokens"] += tokens
        tools.update(name for name, _ in calls)
        distinct_calls.update(calls)
        totals["tool calls"] += len(calls)
        totals["distinct tools"] = len(tools)
        totals["repeated calls"] = totals["tool calls"] - len(distinct_calls)
        # Harnesses without tool calling give a command's output as the user.
        totals["errors"] += role in ("tool", "user") and bool(_ERROR.search(text.lower()))
        rows.append(list(totals.values()))
    return np.array(rows, dtype=np.int64)


def length(counts: Integers) -> int:
    return int(counts[-1, 0])


def prefix_counts(counts: Integers, landmark: int) -> Integers:
    """Of the messages that are complete at the landmark. The one that crosses it would tell of later tokens."""
    row: Integers = counts[np.searchsorted(counts[:, 0], landmark, side="right") - 1]
    return row


def _role(message: Any) -> str:
    role = message.get("role") if isinstance(message, dict) else None
    if role not in _ROLES:
        raise ValueError(f"needs a role, one of {', '.join(_ROLES)}")
    return "tool" if role == "function" else str(role)


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        parts = [part.get("text") or "" if isinstance(part, dict) else part for part in content]
        if all(isinstance(part, str) for part in parts):
            return "".join(parts)
    raise ValueError("has content that is neither text nor a list of parts")


def _calls(message: dict[str, Any]) -> list[tuple[str, str]]:
    try:
        functions = [call.get("function") or call["custom"] for call in message.get("tool_calls") or []]
        if older := message.get("function_call"):
            functions.append(older)
        return [(str(each["name"]), _arguments(each.get("arguments") or each.get("input"))) for each in functions]
    except (AttributeError, KeyError, TypeError):
        raise ValueError("has a tool call without a function and its name") from None


def _arguments(given: Any) -> str:
    if given is None or isinstance(given, str):
        return given or ""
    return json.dumps(given, ensure_ascii=False, separators=(",", ":"), default=str)
