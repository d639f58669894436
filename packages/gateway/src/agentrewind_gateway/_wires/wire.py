"""What the gateway needs of a format: to read a conversation in it, to write one, and to relay a reply."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from blake3 import blake3

from agentrewind.adapter import ToolCall

type Json = dict[str, Any]

MARK = "cache_control"
FINAL_TOOLS = ("attempt_completion", "final_answer", "final_result", "finish", "task_done")
"""With these, agents hand in their work."""
DISTINCTIVE = 40
"""A text of this length is not written twice by chance."""
_COUNTED = re.compile(r"\D*\d{0,4}")
_EXIT_CODE = re.compile(r'\bexit(ed with)?[ _]code"?:? ?-?[1-9]', re.IGNORECASE)
_ENDS = 200

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(value: Any) -> bytes:
    return _encode(value).encode()


def digest(data: bytes) -> str:
    return blake3(data).hexdigest(10)


def is_unique(call_id: str) -> bool:
    """Some servers count their calls from 0 in each reply, or give no id at all."""
    return not _COUNTED.fullmatch(call_id)


class Content(NamedTuple):
    """What an item says, in no format."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    calls: Sequence[ToolCall] = ()
    answers: str | None = None
    failed: bool = False
    attachments: Sequence[Json] = ()
    has_reasoning: bool = False


@dataclass(frozen=True)
class Item:
    """The smallest piece of a conversation that can be kept or dropped by itself."""

    value: Json
    """Without cache marks, as a client moves those at every request."""
    content: Content
    continues: bool = False
    """Whether it came in one message with the item before it."""
    marked: Json | None = None
    """The value as it came, if that had a cache mark."""

    @cached_property
    def encoded(self) -> bytes:
        return encode(self.value)

    @cached_property
    def digest(self) -> str:
        return digest(self.encoded)

    @cached_property
    def key(self) -> str:
        """Stays the same when a client clears an old result or drops reasoning. It starts as the role does."""
        said = self.content
        answers = said.answers if is_unique(said.answers or "") else None
        return said.role[0] + digest(
            encode(answers or said.calls or said.text.strip() or self.value.get("id") or self.digest)
        )

    @property
    def is_distinctive(self) -> bool:
        """Whether a history that has it too is the same conversation."""
        said = self.content
        if any(map(is_unique, [said.answers or "", *(call.id for call in said.calls)])):
            return True
        words = said.text + "".join(str(value) for call in said.calls for value in call.arguments.values())
        return said.role == "assistant" and len(words) >= DISTINCTIVE

    @property
    def is_reference(self) -> bool:
        """Whether only the provider knows what it holds."""
        return self.value.get("type") == "item_reference"


class Usage(NamedTuple):
    input: int = 0
    """With the cached tokens."""
    cached: int = 0
    output: int = 0


class Reply(NamedTuple):
    values: list[Json]
    """As the next request would hold it."""
    is_whole: bool
    """False if a limit or a filter ended it, or the provider paused it."""
    usage: Usage


class Event(NamedTuple):
    """A server-sent event."""

    raw: bytes
    data: Json | None
    """None for a comment, or anything else that is no JSON object."""


type IsOurs = Callable[[str], bool]
"""Whether a tool of this name is the gateway's."""


class Relay(ABC):
    """Makes one stream for the client out of several replies, without the gateway's own calls.

    It holds back whatever would let the client run a tool or end its turn. Each method gives the bytes to send.
    """

    def __init__(self, body: Json, is_ours: IsOurs) -> None:
        self._body, self._is_ours = body, is_ours

    @abstractmethod
    def take(self, event: Event) -> bytes: ...

    @abstractmethod
    def reply(self) -> Reply | None:
        """Call when the upstream's stream has ended. None if it broke off, or was an error."""

    @abstractmethod
    def go_on(self) -> bytes:
        """That reply does not end the stream, as another follows. The client must get none of its calls."""

    @abstractmethod
    def end(self) -> bytes: ...

    @abstractmethod
    def say(self, text: str) -> bytes:
        """End the stream with the gateway's own words."""

    @abstractmethod
    def fail(self, error: Json) -> bytes:
        """End the stream with an error's body."""

    def usage_so_far(self) -> Usage:
        """Of a reply that has not ended, if the format tells."""
        return Usage()

    def keep_alive(self) -> bytes:
        return b": working\n\n"


class Wire(ABC):
    name: str
    key = "messages"
    """The field of a request that holds the conversation."""

    def values_in(self, body: Json) -> list[Json]:
        values: list[Json] = body[self.key]
        if not isinstance(values, list):
            raise TypeError(f"`{self.key}` is not a list")
        return values

    def unsupported(self, body: Json) -> str | None:
        """A field with which the conversation is not all in the request."""
        return None

    def items_of(self, value: Json) -> list[Item]:
        return [self.item(value)]

    def item(self, value: Json, continues: bool = False) -> Item:
        plain = _unmarked(value)
        return Item(plain, self.read(plain), continues, None if plain is value else value)

    def written(self, items: Sequence[Item]) -> list[bytes]:
        return [each.encoded for each in items]

    def marked(self, value: Json, mark: Any) -> Json:
        content = value.get("content")
        *first, last = [{"type": "text", "text": content}] if isinstance(content, str) else content or [None]
        return value | {"content": [*first, last | {MARK: mark}]} if last else value

    def body(self, body: Json, items: Sequence[Item], tools: Sequence[Json]) -> bytes:
        """The request with this conversation, and these tools beside the client's."""
        rest = {name: value for name, value in body.items() if name != self.key}
        if tools:
            rest["tools"] = [*(body.get("tools") or ()), *map(self.tool, tools)]
        head = encode(rest | {self.key: []}).removesuffix(b"]}")
        parts = self.written(items) or [b""]
        parts[0] = head + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts)

    def with_distinct_ids(self, values: list[Json], is_ours: IsOurs) -> list[Json]:
        """A reply in which no call to one of the gateway's tools shares its id with another."""
        return values

    def asking_for_usage(self, body: Json) -> Json:
        return body

    @abstractmethod
    def read(self, value: Json) -> Content: ...

    @abstractmethod
    def tool_names(self, body: Json) -> set[str]:
        """Of the tools that the client would run for this request's reply."""

    @abstractmethod
    def tool(self, schema: Json) -> Json: ...

    @abstractmethod
    def note(self, text: str, attachments: Sequence[Json]) -> Json: ...

    @abstractmethod
    def result(self, call: str, text: str, failed: bool) -> Json: ...

    @abstractmethod
    def without_calls(self, values: Sequence[Json], calls: Collection[str]) -> list[Json]:
        """What is left of a reply, if that makes sense by itself."""

    def without_reasoning(self, value: Json) -> Json | None:
        return value

    @abstractmethod
    def reply_in(self, response: Json) -> Reply: ...

    @abstractmethod
    def shown(self, response: Json, is_ours: IsOurs) -> Json:
        """A response that was not streamed, without the gateway's calls."""

    @abstractmethod
    def saying(self, body: Json, text: str, last: Json | None) -> Json:
        """A response with the gateway's own words, and the usage of the `last` real one."""

    @abstractmethod
    def relay(self, body: Json, is_ours: IsOurs) -> Relay: ...

    def error(self, status: int, message: str) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if isinstance(part.get("text"), str))


def attachments_of(content: Any) -> list[Json]:
    return [] if isinstance(content, str) else [part for part in content or () if "text" not in part]


def arguments_of(text: Any) -> Mapping[str, Any]:
    with suppress(TypeError, ValueError):
        if isinstance(arguments := json.loads(text or "{}"), dict):
            return arguments
    return text if isinstance(text, dict) else {"input": text}


def reports_failure(text: str) -> bool:
    """OpenAI's formats have no field for it."""
    return bool(_EXIT_CODE.search(text[:_ENDS]) or _EXIT_CODE.search(text[-_ENDS:]))


def marks_in(value: Json) -> Iterator[Any]:
    if MARK in value:
        yield value[MARK]
    for part in _parts(value):
        yield from marks_in(part)


def sent(data: Json) -> bytes:
    """As an event, with a name if it has a type."""
    name = b"event: %b\n" % encode(data["type"])[1:-1] if "type" in data else b""
    return b"%bdata: %b\n\n" % (name, encode(data))


def _parts(value: Json) -> list[Json]:
    content = value.get("content")
    return content if isinstance(content, list) and all(isinstance(each, dict) for each in content) else []


def _unmarked(value: Json) -> Json:
    """The same object if it has no mark."""
    if not any(True for _ in marks_in(value)):
        return value
    plain = {name: each for name, each in value.items() if name != MARK}
    return plain | {"content": [*map(_unmarked, parts)]} if (parts := _parts(value)) else plain
