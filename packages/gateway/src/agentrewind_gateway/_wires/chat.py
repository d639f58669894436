"""OpenAI's Chat Completions."""

import time
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from agentrewind.adapter import ToolCall
from agentrewind.endpoints import NOT_FOR_REQUESTS
from agentrewind_gateway._wires.wire import (
    Content,
    Event,
    IsOurs,
    Json,
    Relay,
    Reply,
    Usage,
    Wire,
    arguments_of,
    attachments_of,
    reports_failure,
    sent,
    text_of,
)

_DONE = b"data: [DONE]\n\n"
_CUT = ("length", "content_filter")
_SAID_ONCE = ("role", "id", "type", "name", "format")
"""Some servers repeat these in every delta."""


class Chat(Wire):
    name = "chat"

    def read(self, value: Json) -> Content:
        text = text_of(value.get("content"))
        match value["role"]:
            case "assistant":
                return Content("assistant", text, tuple(map(_call, value.get("tool_calls") or ())))
            case "tool" | "function":
                # Qwen-Agent names the call in `id`.
                call = value.get("tool_call_id", value.get("id"))
                return Content("tool", text, answers=None if call is None else str(call), failed=reports_failure(text))
            case "user":
                return Content("user", text, attachments=attachments_of(value.get("content")))
        return Content("system", text)

    def tool_names(self, body: Json) -> set[str]:
        # Of several replies, the gateway cannot know which the client will go on with.
        return set() if (body.get("n") or 1) > 1 else {*map(_name, body.get("tools") or ())}

    def tool(self, schema: Json) -> Json:
        return {"type": "function", "function": schema}

    def with_distinct_ids(self, values: list[Json], is_ours: IsOurs) -> list[Json]:
        (value,) = values
        ids = [each.get("id") for each in value.get("tool_calls") or ()]
        calls = [
            each | {"id": uuid.uuid4().hex[:9]} if is_ours(_name(each)) and (not id or ids.count(id) > 1) else each
            for id, each in zip(ids, value.get("tool_calls") or (), strict=True)
        ]
        return [_with_calls(value, calls)]

    def asking_for_usage(self, body: Json) -> Json:
        if not body.get("stream") or _wants_usage(body):
            return body
        return body | {"stream_options": {**(body.get("stream_options") or {}), "include_usage": True}}

    def note(self, text: str, attachments: Sequence[Json]) -> Json:
        return {"role": "user", "content": [{"type": "text", "text": text}, *attachments] if attachments else text}

    def result(self, call: str, text: str, failed: bool) -> Json:
        return {"role": "tool", "tool_call_id": call, "content": text}

    def without_calls(self, values: Sequence[Json], calls: Collection[str]) -> list[Json]:
        left = (
            _with_calls(each, [it for it in each.get("tool_calls") or () if str(it.get("id")) not in calls])
            for each in values
        )
        return [each for each in left if each.get("content") or each.get("tool_calls")]

    def reply_in(self, response: Json) -> Reply:
        choice = response["choices"][0]
        return _reply(choice["message"], choice.get("finish_reason"), response.get("usage"))

    def shown(self, response: Json, is_ours: IsOurs) -> Json:
        first, *others = response["choices"]
        calls = first["message"].get("tool_calls") or []
        if (kept := [each for each in calls if not is_ours(_name(each))]) == calls:
            return response
        return response | {"choices": [first | {"message": _with_calls(first["message"], kept)}, *others]}

    def saying(self, body: Json, text: str, last: Json | None) -> Json:
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return (last or _head(body, "chat.completion")) | {"choices": [choice]}

    def relay(self, body: Json, is_ours: IsOurs) -> Relay:
        return _Relay(body, is_ours)


class _Relay(Relay):
    def __init__(self, body: Json, is_ours: IsOurs) -> None:
        super().__init__(body, is_ours)
        self._head: Json | None = None
        self._has_text = False
        self._usage: Json | None = None
        self._begin()

    def _begin(self) -> None:
        self._message: Json = {"role": "assistant"}
        self._calls: list[Json] = []
        self._slots: dict[Any, int] = {}
        self._held: list[tuple[Json, list[int]]] = []
        """Each chunk, with the places in `_calls` of its deltas."""
        self._finish: str | None = None
        self._is_done = self._has_failed = False
        self._gap = "\n\n" * self._has_text
        self._counts: Json | None = None

    def take(self, event: Event) -> bytes:
        if not (chunk := event.data):
            is_last = b"[DONE]" in event.raw
            self._is_done |= is_last
            return b"" if is_last else event.raw
        if chunk.get("error"):
            self._has_failed = True
            return event.raw
        if self._head is None and chunk.get("id"):
            self._head = {name: chunk[name] for name in ("id", "object", "created", "model") if name in chunk}
        if chunk.get("usage"):
            self._counts = self._usage = chunk["usage"]
        choice = _first_choice(chunk)
        delta = choice.get("delta") or {}
        _accumulate(self._message, {name: value for name, value in delta.items() if name != "tool_calls"})
        places = [self._add_to_call(each) for each in delta.get("tool_calls") or ()]
        self._finish = choice.get("finish_reason") or self._finish
        if self._held or places or self._finish:
            self._held.append((chunk, places))
            return b""
        return self._sent(chunk)

    def reply(self) -> Reply | None:
        if self._has_failed or not (self._finish or self._is_done):
            return None
        return _reply(_with_calls(self._message, self._calls), self._finish, self._counts)

    def go_on(self) -> bytes:
        data = b""
        for chunk, _ in self._held:
            if delta := _with_calls(_first_choice(chunk).get("delta") or {}, []):
                data += self._chunk(delta, None)
        self._begin()
        return data

    def end(self) -> bytes:
        visible = [place for place, call in enumerate(self._calls) if not self._is_ours(_name(call))]
        data = b""
        for chunk, places in self._held:
            if places and len(visible) < len(self._calls):
                choice = _first_choice(chunk)
                pairs = zip(choice["delta"]["tool_calls"], places, strict=True)
                calls = [each | {"index": visible.index(place)} for each, place in pairs if place in visible]
                chunk = chunk | {"choices": [choice | {"delta": _with_calls(choice["delta"], calls)}]}
            # A client that did not ask for the usage may not expect a chunk with no choice.
            if chunk.get("choices") or not chunk.get("usage") or _wants_usage(self._body):
                data += self._sent(chunk)
        return data + _DONE

    def say(self, text: str) -> bytes:
        self._head = self._head or _head(self._body, "chat.completion.chunk")
        data = self._chunk({"role": "assistant", "content": text}, None) + self._chunk({}, "stop")
        if self._usage and _wants_usage(self._body):
            data += sent(self._head | {"choices": [], "usage": self._usage})
        return data + _DONE

    def fail(self, error: Json) -> bytes:
        return sent({"error": error["error"]})

    def _add_to_call(self, delta: Json) -> int:
        """Gemini gives all calls one index, or none."""
        place = self._slots.get(delta.get("index"))
        if place is None or (delta.get("id") and delta["id"] != self._calls[place].get("id", delta["id"])):
            place = self._slots[delta.get("index")] = len(self._calls)
            self._calls.append({})
        _accumulate(self._calls[place], {name: value for name, value in delta.items() if name != "index"})
        return place

    def _chunk(self, delta: Json, finish: str | None) -> bytes:
        return self._sent((self._head or {}) | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def _sent(self, chunk: Json) -> bytes:
        choice = _first_choice(chunk)
        if (text := (choice.get("delta") or {}).get("content")) and isinstance(text, str):
            if self._gap:
                chunk = chunk | {"choices": [choice | {"delta": choice["delta"] | {"content": self._gap + text}}]}
            self._has_text, self._gap = True, ""
        return sent(chunk | {"id": self._head["id"]} if self._head else chunk)


def _accumulate(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        if isinstance(value, dict) and isinstance(whole.setdefault(name, {}), dict):
            _accumulate(whole[name], value)
        elif whole.get(name) and isinstance(value, str | list) and type(whole[name]) is type(value):
            whole[name] = whole[name] if name in _SAID_ONCE else whole[name] + value
        elif value is not None:
            whole[name] = value


def _reply(message: Json, finish: str | None, counts: Json | None) -> Reply:
    counts = counts or {}
    cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens")
    usage = Usage(counts.get("prompt_tokens") or 0, cached or 0, counts.get("completion_tokens") or 0)
    value = {name: each for name, each in message.items() if name not in NOT_FOR_REQUESTS and each is not None}
    calls = [{name: each for name, each in call.items() if name != "index"} for call in value.get("tool_calls") or ()]
    value = {"role": "assistant", "content": None if calls else ""} | _with_calls(value, calls)
    return Reply([value], finish not in _CUT, usage)


def _first_choice(chunk: Json) -> Json:
    return next((each for each in chunk.get("choices") or () if not each.get("index")), {})


def _with_calls(message: Json, calls: Sequence[Json]) -> Json:
    return message | {"tool_calls": calls} if calls else {k: v for k, v in message.items() if k != "tool_calls"}


def _name(tool: Json) -> str:
    """Of a tool, or of a call to one."""
    return str((tool.get("function") or tool.get("custom") or {}).get("name") or tool.get("type"))


def _call(call: Json) -> ToolCall:
    given = call["function"].get("arguments") if "function" in call else (call.get("custom") or {}).get("input")
    return ToolCall(str(call.get("id")), _name(call), arguments_of(given))


def _wants_usage(body: Json) -> bool:
    return bool((body.get("stream_options") or {}).get("include_usage"))


def _head(body: Json, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": body.get("model"),
    }
