"""Reads a client's request. Only what differs from its last step is looked at again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from agentrewind_gateway import _clients
from agentrewind_gateway._clients.client import Client, Hints, Purpose
from agentrewind_gateway._wires.wire import Item, Json, Wire

_SYSTEM_PROMPT = "s"
_NO_TOOLS = ("none", {"type": "none"})


class Malformed(Exception):
    """The request is not of its format's shape."""


@dataclass(frozen=True)
class Request:
    wire: Wire
    body: Json
    client: Client
    hints: Hints
    tools: set[str]
    items: list[Item]
    keys: list[str]
    """The items' own, but a system prompt always has the same, as it may hold the time."""
    messages: list[tuple[Json, list[Item]]]

    @property
    def may_call(self) -> bool:
        return bool(self.tools) and self.body.get("tool_choice") not in _NO_TOOLS

    @property
    def is_forced(self) -> bool:
        """Whether it names the tool to call, which is one way to ask for JSON."""
        choice = self.body.get("tool_choice")
        return isinstance(choice, dict) and choice.get("type") in ("function", "tool")

    @property
    def has_reply(self) -> bool:
        return any(each.content.role == "assistant" for each in self.items)

    @property
    def prompt(self) -> str:
        first = self.items[0].content.text if self.keys[:1] == [_SYSTEM_PROMPT] else ""
        return str(self.body.get("system") or self.body.get("instructions") or first)


def read(
    wire: Wire, body: Json, headers: Mapping[str, str], started: Client, purpose: Purpose | None, last: Request | None
) -> Request:
    """`purpose` is known if the endpoint has only one."""
    try:
        values, known = wire.values_in(body), last.messages if last and last.wire is wire else []
        messages = [
            old if old[0] == new else (new, wire.items_of(new)) for old, new in zip(known, values, strict=False)
        ]
        messages += [(new, wire.items_of(new)) for new in values[len(messages) :]]
        items = [item for _, parts in messages for item in parts]
        keys = [item.key for item in items]
        if items and items[0].content.role == "system":
            keys[0] = _SYSTEM_PROMPT
        tools, client = wire.tool_names(body), _clients.sender_of(headers, started)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"`{error.args[0]}` is missing" if isinstance(error, KeyError) else str(error)
        raise Malformed(f"The request is not a conversation in this API's format: {problem}.") from error
    hints = client.hints(headers, tools, items[-1].content.text if items else "")
    # The values that are kept already are used, so that a long conversation is in memory once.
    body = body | {wire.key: [value for value, _ in messages]}
    return Request(wire, body, client, replace(hints, purpose=purpose or hints.purpose), tools, items, keys, messages)
