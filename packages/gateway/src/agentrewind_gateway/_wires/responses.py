"""OpenAI's Responses."""

import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count, takewhile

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
    arguments_of,
    attachments_of,
    encode,
    reports_failure,
    sent,
    text_of,
)

_TOOLS = "additional_tools"
"""The item in which Codex gives its tools to the newer models."""
_FUNCTIONS = "functions"
_STARTS = ("response.created", "response.queued", "response.in_progress")
_ENDS = ("response.completed", "response.incomplete")


class Responses(Wire):
    name = "responses"
    key = "input"

    def values_in(self, body: Json) -> list[Json]:
        given = body.get("input", [])
        return super().values_in({"input": [{"role": "user", "content": given}] if isinstance(given, str) else given})

    def unsupported(self, body: Json) -> str | None:
        return next((name for name in ("previous_response_id", "conversation", "background") if body.get(name)), None)

    def body(self, body: Json, items: Sequence[Item], tools: Sequence[Json]) -> bytes:
        if tools and items and not body.get("tools") and items[0].value.get("type") == _TOOLS:
            listed = _with_functions(items[0].value["tools"], [*map(self.tool, tools)])
            items, tools = [Item(items[0].value | {"tools": listed}, items[0].content), *items[1:]], ()
        return super().body(body, items, tools)

    def read(self, value: Json) -> Content:
        kind = value.get("type", "message")
        if kind == "message" and value["role"] == "user":
            return Content("user", text_of(value["content"]), attachments=attachments_of(value["content"]))
        if "role" in value:
            return Content("assistant" if value["role"] == "assistant" else "system", text_of(value.get("content")))
        if kind.endswith("_output") or kind == "mcp_approval_response":
            output = value.get("output") or ""
            text = text_of(output) if isinstance(output, str | list) else encode(output).decode()
            call = value.get("call_id") or value.get("approval_request_id")
            if value.get("execution") == "server":
                return Content("assistant")
            return Content("tool", text, answers=call, failed=reports_failure(text))
        if call := _call_id(value):
            given = value.get("arguments") or value.get("input") or value.get("action") or value.get("operation")
            return Content("assistant", calls=(ToolCall(call, _name(value), arguments_of(given)),))
        # A summary, or a request for one, is no reply.
        return Content("system" if "compaction" in kind else "assistant", has_reasoning=kind == "reasoning")

    def tool_names(self, body: Json) -> set[str]:
        given = [each["tools"] for each in self.values_in(body)[:1] if each.get("type") == _TOOLS]
        return {name for tools in (body.get("tools") or (), *given) for name in _names(tools)}

    def tool(self, schema: Json) -> Json:
        return {"type": "function", **schema, "strict": False}

    def note(self, text: str, attachments: Sequence[Json]) -> Json:
        return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}, *attachments]}

    def result(self, call: str, text: str, failed: bool) -> Json:
        return {"type": "function_call_output", "call_id": call, "output": text}

    def without_calls(self, values: Sequence[Json], calls: Collection[str]) -> list[Json]:
        left = [each for each in values if _call_id(each) not in calls]
        while left and _is_reasoning(left[-1]):
            left.pop()
        return left

    def without_reasoning(self, value: Json) -> Json | None:
        return None

    def reply_in(self, response: Json) -> Reply:
        return _reply(response["output"], response)

    def shown(self, response: Json, is_ours: IsOurs) -> Json:
        return _as_shown(response, [each for each in response["output"] if not _is_hidden(each, is_ours)], is_ours)

    def saying(self, body: Json, text: str, last: Json | None) -> Json:
        return (last or _response(body)) | {"status": "completed", "output": [_message(text)]}

    def relay(self, body: Json, is_ours: IsOurs) -> Relay:
        return _Relay(body, is_ours)


class _Relay(Relay):
    def __init__(self, body: Json, is_ours: IsOurs) -> None:
        super().__init__(body, is_ours)
        self._start: Json | None = None
        """The response as the client first got it."""
        self._usage: Json | None = None
        self._earlier: list[Json] = []
        """The items that the client got from earlier replies."""
        self._numbers = count()
        self._is_first = True
        self._begin()

    def _begin(self) -> None:
        self._items: list[Json] = []
        self._places: dict[int, int | None] = {}
        """Where the client has each item, if it gets it."""
        self._held: list[Json] = []
        self._has_call = False
        self._ending: Json | None = None

    def take(self, event: Event) -> bytes:
        if not (data := event.data):
            return b"" if b"[DONE]" in event.raw else event.raw
        kind = data.get("type")
        if kind in _STARTS:
            self._start = self._start or data["response"]
            return self._sent(self._about(data, [])) if self._is_first else b""
        if kind in _ENDS:
            self._ending, self._usage = data, data["response"].get("usage")
            return b""
        is_done = kind == "response.output_item.done"
        self._items += [data["item"]] if is_done else []
        is_hidden = "item" in data and _is_hidden(data["item"], self._is_ours)
        if (index := data.get("output_index")) is not None:
            shown = sum(place is not None for place in self._places.values())
            place = self._places.setdefault(index, None if is_hidden else len(self._earlier) + shown)
            data, is_hidden = data | {"output_index": place}, place is None
        if is_hidden:
            return b""
        if kind in ("error", "response.failed"):
            return self._sent(data)
        # A client that kept reasoning with nothing after it, from a stream that broke, would be refused ever after.
        if "item" in data and _call_id(data["item"]) and (is_done or _name(data["item"]) in FINAL_TOOLS):
            self._has_call = True
        is_text = data.get("item", {}).get("type") == "message"
        self._held.append(data)
        if self._has_call or (not is_text and (len(self._held) > 1 or (is_done and _is_reasoning(data["item"])))):
            return b""
        held, self._held = self._held, []
        return b"".join(map(self._sent, held))

    def reply(self) -> Reply | None:
        return _reply(self._output(), self._ending["response"]) if self._ending else None

    def go_on(self) -> bytes:
        data = b"".join(map(self._sent, takewhile(lambda each: not _call_id(each.get("item", {})), self._held)))
        self._earlier, self._is_first = [*takewhile(lambda each: not _call_id(each), self._visible())], False
        self._begin()
        return data

    def end(self) -> bytes:
        assert self._ending
        return b"".join(map(self._sent, [*self._held, self._about(self._ending, self._visible())]))

    def say(self, text: str) -> bytes:
        item = _message(text)
        (part,) = item["content"]
        place = {"output_index": len(self._earlier)}
        at = place | {"item_id": item["id"], "content_index": 0}
        response = self._start or _response(self._body)
        done = response | {"status": "completed", "output": [*self._earlier, item], "usage": self._usage}
        events: list[Json] = [
            *[{"type": "response.created", "response": response}] * (not self._start),
            {"type": "response.output_item.added", **place, "item": item | {"content": []}},
            {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
            {"type": "response.output_text.delta", **at, "delta": text, "logprobs": []},
            {"type": "response.output_text.done", **at, "text": text, "logprobs": []},
            {"type": "response.content_part.done", **at, "part": part},
            {"type": "response.output_item.done", **place, "item": item},
            {"type": "response.completed", "response": done},
        ]
        return b"".join(map(self._sent, events))

    def fail(self, error: Json) -> bytes:
        failed = (self._start or _response(self._body)) | {"status": "failed", "error": error["error"]}
        events = [{"type": "error", "error": error["error"]}, {"type": "response.failed", "response": failed}]
        return b"".join(map(self._sent, events))

    def keep_alive(self) -> bytes:
        """Codex's clock takes no notice of comments."""
        if not self._start:
            return super().keep_alive()
        return self._sent(self._about({"type": "response.in_progress", "response": self._start}, []))

    def _output(self) -> list[Json]:
        assert self._ending
        return self._items or list(self._ending["response"].get("output") or ())

    def _visible(self) -> list[Json]:
        return [*self._earlier, *(each for each in self._output() if not _is_hidden(each, self._is_ours))]

    def _about(self, event: Json, output: list[Json]) -> Json:
        named = {"id": self._start["id"]} if self._start and "id" in self._start else {}
        return event | {"response": _as_shown(event["response"] | named, output, self._is_ours)}

    def _sent(self, event: Json) -> bytes:
        return sent(event | {"sequence_number": next(self._numbers)})


def _call_id(item: Json) -> str | None:
    """Of an item that the client must answer."""
    if item.get("type") == "mcp_approval_request":
        return item.get("id")
    return None if item.get("execution") == "server" else item.get("call_id")


def _is_reasoning(item: Json) -> bool:
    return item.get("type") == "reasoning"


def _name(call: Json) -> str:
    name, space = call.get("name") or call["type"], call.get("namespace") or _FUNCTIONS
    return str(name) if space == _FUNCTIONS else f"{space}.{name}"


def _names(tools: Iterable[Json]) -> Iterator[str]:
    for tool in tools:
        inner = tool["tools"] if tool.get("type") == "namespace" else ()
        yield from [_name(each | {"namespace": tool["name"]}) for each in inner] or [_name(tool)]


def _with_functions(tools: list[Json], ours: list[Json]) -> list[Json]:
    for index, each in enumerate(tools):
        if (each.get("type"), each.get("name")) == ("namespace", _FUNCTIONS):
            return [*tools[:index], each | {"tools": [*each["tools"], *ours]}, *tools[index + 1 :]]
    return [*tools, *ours]


def _is_hidden(item: Json, is_ours: IsOurs) -> bool:
    return item.get("type") == "function_call" and is_ours(_name(item))


def _as_shown(response: Json, output: list[Json], is_ours: IsOurs) -> Json:
    tools = [each for each in response.get("tools") or () if not is_ours(_name(each))]
    return response | {"output": output} | ({"tools": tools} if response.get("tools") else {})


def _reply(output: list[Json], response: Json) -> Reply:
    counts = response.get("usage") or {}
    cached = (counts.get("input_tokens_details") or {}).get("cached_tokens")
    usage = Usage(counts.get("input_tokens") or 0, cached or 0, counts.get("output_tokens") or 0)
    is_empty = all(map(_is_reasoning, output))
    return Reply([] if is_empty else output, response.get("status", "completed") == "completed", usage)


def _message(text: str) -> Json:
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": f"msg_{uuid.uuid4().hex}",
        "status": "completed",
        "role": "assistant",
        "content": content,
    }


def _response(body: Json) -> Json:
    head = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "created_at": int(time.time())}
    return head | {"model": body.get("model"), "status": "in_progress", "output": []}
