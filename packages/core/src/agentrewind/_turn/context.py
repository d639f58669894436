"""An agent's context in terms that belong to no harness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self


class ToolCall(NamedTuple):
    id: str
    tool: str
    arguments: Mapping[str, Any]


class Message(NamedTuple):
    id: str
    """The same each time that the message is seen, and different from every other's."""
    role: Literal["system", "user", "assistant", "tool", "note"]
    """A note has the user's role on the wire, but no person wrote it: a memory, a notice, a summary."""
    text: str
    calls: Sequence[ToolCall] = ()
    answers: str | None = None
    """The id of the call whose result this is."""
    failed: bool = False


@dataclass(frozen=True)
class Context:
    transcript: Sequence[Message]
    state: Any = None
    """The harness's own state, as a JSON value."""
    pointer: Any = None
    """Where the harness's own storage has it, as a JSON value."""

    def to_json(self) -> dict[str, Any]:
        return {"transcript": self.transcript, "state": self.state, "pointer": self.pointer}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> Self:
        transcript = [
            Message(id, role, text, [ToolCall(*call) for call in calls], *rest)
            for id, role, text, calls, *rest in value["transcript"]
        ]
        return cls(transcript, value["state"], value["pointer"])


@dataclass(frozen=True)
class Change:
    """What an adapter must do to the context, in this order."""

    restore: Context | None = None
    """Put this in the place of the present context."""
    message: str | None = None
    """Add this as a note."""
    carried: Sequence[str] = ()
    """Add these messages of the present context again, by id."""
    event: Mapping[str, Any] | None = None
    """Pass this on to whoever watches the harness."""
