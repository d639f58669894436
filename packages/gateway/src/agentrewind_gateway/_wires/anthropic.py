"""Anthropic's Messages."""

import json
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from agentrewind.adapter import ToolCall
from agentrewind_gateway._wires.wire import (
    FINAL_TOOLS,
    Content,
    Event,
    IsOurs,
    Item,
    Json,
    Relay,
    Reply,
    Usage,
    Wire,
    attachments_of,
    encode,
    sent,
    text_of,
)

_THINKING = ("thinking", "redacted_thinking")
_WHOLE = ("end_turn", "stop_sequence", "tool_use")
_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_ERRORS = {401: "authentication_error", 404: "not_found_error", 413: "request_too_large"}


class Anthropic(Wire):
    name = "anthropic"

    def items_of(self, value: Json) -> list[Item]:
        """A client adds what a person types to the message that has the last results, so each block is an item."""
        blocks = value["content"]
        if value["role"] != "user" or isinstance(blocks, str) or len(blocks) < 2:
            return [self.item(value)]
        return [self.item(value | {"content": [block]}, bool(index)) for index, block in enumerate(blocks)]

    def written(self, items: Sequence[Item]) -> list[bytes]:
        return [
            encode(first.value | {"content": [block for each in (first, *rest) for block in _blocks(each.value)]})
            if rest
            else first.encoded
            for first, *rest in _messages(items)
        ]

    def read(self, value: Json) -> Content:
        blocks = _blocks(value)
        if value["role"] == "assistant":
            uses = (each for each in blocks if each["type"] == "tool_use")
            calls = tuple(ToolCall(each["id"], each["name"], dict(each.get("input") or {})) for each in uses)
            thinks = any(each["type"] in _THINKING for each in blocks)
            return Content("assistant", text_of(blocks), calls, has_reasoning=thinks)
        if value["role"] != "user":
            return Content("system", text_of(blocks))
        if blocks and (result := blocks[0])["type"] == "tool_result":
            failed = bool(result.get("is_error"))
            return Content("tool", text_of(result.get("content")), answers=result["tool_use_id"], failed=failed)
        return Content("user", text_of(blocks), attachments=attachments_of(blocks))

    def tool_names(self, body: Json) -> set[str]:
        return {each["name"] for each in body.get("tools") or () if "name" in each}

    def tool(self, schema: Json) -> Json:
        return {"name": schema["name"], "description": schema["description"], "input_schema": schema["parameters"]}

    def note(self, text: str, attachments: Sequence[Json]) -> Json:
        return {"role": "user", "content": [{"type": "text", "text": text}, *attachments]}

    def result(self, call: str, text: str, failed: bool) -> Json:
        block = {"type": "tool_result", "tool_use_id": call, "content": text, "is_error": failed}
        return {"role": "user", "content": [block]}

    def without_calls(self, values: Sequence[Json], calls: Collection[str]) -> list[Json]:
        left = []
        for value in values:
            blocks = [each for each in _blocks(value) if each.get("id") not in calls]
            while blocks and blocks[-1]["type"] in _THINKING:
                blocks.pop()
            left += [value | {"content": blocks}] * bool(blocks)
        return left

    def without_reasoning(self, value: Json) -> Json | None:
        blocks = [each for each in _blocks(value) if each["type"] not in _THINKING]
        return value | {"content": blocks} if blocks else None

    def reply_in(self, response: Json) -> Reply:
        return _reply(response["content"], response.get("stop_reason"), response.get("usage") or {})

    def shown(self, response: Json, is_ours: IsOurs) -> Json:
        return response | {"content": [each for each in response["content"] if not _is_hidden(each, is_ours)]}

    def saying(self, body: Json, text: str, last: Json | None) -> Json:
        return (last or _message(body)) | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}

    def relay(self, body: Json, is_ours: IsOurs) -> Relay:
        return _Relay(body, is_ours)

    def error(self, status: int, message: str) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


class _Relay(Relay):
    def __init__(self, body: Json, is_ours: IsOurs) -> None:
        super().__init__(body, is_ours)
        self._first_usage: Json | None = None
        """As the client got it at the start."""
        self._usage: Json = {}
        self._shown = 0
        self._is_first = True
        self._begin()

    def _begin(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._places: dict[int, int] = {}
        """Where the client has each block that it gets."""
        self._held: list[Json] = []
        self._ending: list[Json] = []

    def take(self, event: Event) -> bytes:
        if not (data := event.data):
            return event.raw
        match data.get("type"):
            case "message_start":
                self._usage = dict(data["message"].get("usage") or {})
                if self._first_usage is not None:
                    return b""
                self._first_usage = dict(self._usage)
            case "content_block_start" | "content_block_delta" | "content_block_stop":
                return self._take_part(data)
            case "message_delta" | "message_stop":
                self._usage |= {name: each for name, each in (data.get("usage") or {}).items() if each is not None}
                self._ending.append(data)
                return b""
        return event.raw

    def reply(self) -> Reply | None:
        reasons = [each["delta"].get("stop_reason") for each in self._ending if "delta" in each]
        if not any(reasons):
            return None
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            if field != "partial_json":
                blocks[index][field] = (blocks[index].get(field) or "") + "".join(pieces)
                continue
            with suppress(ValueError):
                blocks[index]["input"] = json.loads("".join(pieces))
        return _reply([*blocks.values()], next(filter(None, reasons)), self._usage)

    def go_on(self) -> bytes:
        self._shown, self._is_first = self._held[0]["index"] if self._held else self._shown, False
        self._begin()
        return b""

    def end(self) -> bytes:
        ending = [each if self._is_first or "delta" not in each else self._with_usage(each) for each in self._ending]
        return b"".join(map(sent, [*self._held, *ending]))

    def say(self, text: str) -> bytes:
        at = {"index": self._shown}
        events: list[Json] = [
            *[{"type": "message_start", "message": _message(self._body)}] * (self._first_usage is None),
            {"type": "content_block_start", **at, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", **at, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", **at},
            self._with_usage({"type": "message_delta", "delta": {"stop_reason": "end_turn", "stop_sequence": None}}),
            {"type": "message_stop"},
        ]
        return b"".join(map(sent, events))

    def fail(self, error: Json) -> bytes:
        return sent({"type": "error", "error": error["error"]})

    def usage_so_far(self) -> Usage:
        return _reply([], None, self._usage if self._blocks and not self._ending else {}).usage

    def keep_alive(self) -> bytes:
        return sent({"type": "ping"})

    def _take_part(self, data: Json) -> bytes:
        index = data["index"]
        if block := data.get("content_block"):
            self._blocks[index] = dict(block)
            if not _is_hidden(block, self._is_ours):
                self._places[index], self._shown = self._shown, self._shown + 1
        for field, piece in (data.get("delta") or {}).items():
            if field == "citation":
                self._blocks[index]["citations"] = [*(self._blocks[index].get("citations") or ()), piece]
            elif field != "type" and isinstance(piece, str):
                self._pieces.setdefault((index, field), []).append(piece)
        if index not in self._places:
            return b""
        data = data | {"index": self._places[index]}
        block = self._blocks[index]
        is_call = block["type"] == "tool_use"
        if self._held or (is_call and (data["type"] == "content_block_stop" or block["name"] in FINAL_TOOLS)):
            self._held.append(data)
            return b""
        return sent(data)

    def _with_usage(self, delta: Json) -> Json:
        """The last request's, which is the size of the context. Clients take a 0 to mean "as at the start"."""
        first = self._first_usage or {}
        floors = {name: self._usage.get(name) or 1 for name in _INPUT if first.get(name)}
        return delta | {"usage": {"output_tokens": 0} | self._usage | floors}


def _messages(items: Sequence[Item]) -> Iterator[list[Item]]:
    """A system message must come last before the model's, and the results of one reply must share a message."""
    group: list[Item] = []
    waiting: list[Item] = []
    for item in items:
        role = item.content.role
        if role == "system":
            waiting.append(item)
        elif (
            role != "assistant"
            and group
            and group[0].content.role != "assistant"
            and (item.continues or role == "tool")
        ):
            group.append(item)
        else:
            if group:
                yield group
            if role == "assistant":
                yield from ([each] for each in waiting)
                waiting = []
            group = [item]
    yield from filter(None, [group, *([each] for each in waiting)])


def _blocks(message: Json) -> list[Json]:
    content: str | list[Json] = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _is_hidden(block: Json, is_ours: IsOurs) -> bool:
    return block["type"] == "tool_use" and is_ours(block["name"])


def _reply(blocks: list[Json], stop_reason: str | None, counts: Json) -> Reply:
    given = sum(counts.get(name) or 0 for name in _INPUT)
    usage = Usage(given, counts.get("cache_read_input_tokens") or 0, counts.get("output_tokens") or 0)
    # The API writes empty texts, and refuses them.
    blocks = [each for each in blocks if each["type"] != "text" or each["text"].strip()]
    is_empty = all(each["type"] in _THINKING for each in blocks)
    return Reply([] if is_empty else [{"role": "assistant", "content": blocks}], stop_reason in _WHOLE, usage)


def _message(body: Json) -> Json:
    head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": body.get("model")}
    usage = {"input_tokens": 0, "output_tokens": 0}
    return head | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
