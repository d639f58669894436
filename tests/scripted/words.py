"""What a script is written in, and what the server reports back. None of it belongs to one wire format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple


class Call(NamedTuple):
    """On Responses, a dot in the name follows a namespace, and a text is a custom tool's input."""

    tool: str
    arguments: Mapping[str, Any] | str


class Failure(NamedTuple):
    """An error, in the provider's own shape."""

    status: int
    message: str
    headers: Mapping[str, str] = MappingProxyType({})


@dataclass(frozen=True)
class CutOff:
    """A reply that the output limit ended. Text arrives as it is given, and a call loses the end of its arguments."""

    reply: str | Call | list[Call]


@dataclass(frozen=True)
class Malformed:
    """A call whose arguments the model did not write as JSON."""

    call: Call


@dataclass(frozen=True)
class Blocked:
    """A reply that the provider's filter stopped."""


@dataclass(frozen=True)
class Hangup:
    """The connection closes with no reply."""


@dataclass(frozen=True)
class Dropped:
    """The connection closes when this share of the reply has been sent."""

    reply: Any
    share: float = 0.7


@dataclass(frozen=True)
class Raw:
    """An HTTP response, sent as it is."""

    status: int
    body: str | bytes
    content_type: str = "application/json"


class Said(NamedTuple):
    """A system prompt, one text of the user's, an assistant's turn or a tool's result."""

    role: str
    text: str
    calls: Sequence[Call] = ()
    reasoning: Sequence[str] = ()


class Tokens(NamedTuple):
    """The input includes the cached tokens."""

    input: int
    cached: int
    output: int
