"""Finds the real conversation that a client's history belongs to."""

from itertools import takewhile
from typing import NamedTuple

from agentrewind.adapter import PreparedRun
from agentrewind_gateway._conversation import Conversation, Pointer, Scribe, anchor
from agentrewind_gateway._request import Request
from agentrewind_gateway._splice import has_summary, holds_reply
from agentrewind_gateway._wires.wire import Item

DISTINCTIVE = 40
"""A text of this length is not written twice by chance."""


class Placement(NamedTuple):
    base: Conversation
    checkpoint: int | None = None
    """Set if the client has gone back in its own history, or to another branch of it."""


class Past:
    """The histories that a run's checkpoints stood for."""

    def __init__(self, run: PreparedRun) -> None:
        self.run = run
        self._pointers: dict[int, Pointer] = {}

    def refresh(self) -> tuple[int, Pointer] | None:
        """Gives the latest, which is the only one that can still change."""
        self._pointers |= self.run.pointers(after=next(reversed(self._pointers), 0) - 1)
        return next(reversed(self._pointers.items()), None)

    def longest_start(self, request: Request) -> tuple[int, Pointer] | None:
        """The last checkpoint of those whose history has the most of the request's, and nothing else."""
        self.refresh()
        anchors: dict[int, str] = {}
        for number, pointer in sorted(self._pointers.items(), key=lambda each: (each[1]["length"], each[0]))[::-1]:
            if (length := pointer["length"]) <= len(request.keys):
                anchors[length] = anchors.get(length) or anchor(request.wire, request.keys[:length])
                if anchors[length] == pointer["anchor"] and _may_go_on(pointer["session"], request, length):
                    return number, pointer
        return None

    def has(self, request: Request) -> bool:
        """For certain, and not just because two tasks began alike."""
        found, session = self.longest_start(request), request.hints.session
        if session and any(each["session"] == session for each in self._pointers.values()):
            return True
        return bool(found and any(map(_is_distinctive, request.items[: found[1]["length"]])))

    def conversation(self, checkpoint: int, scribe: Scribe) -> Conversation | None:
        context = self.run.context(checkpoint)
        return Conversation.from_context(context, scribe) if context.state["wire"] == scribe.wire.name else None


def continues(head: Conversation, request: Request) -> bool:
    length = len(head.keys)
    is_prefix = head.scribe.wire is request.wire and request.keys[:length] == head.keys
    return is_prefix and _may_go_on(head.session, request, length)


def place(request: Request, head: Conversation | None, past: Past, scribe: Scribe, summary: str) -> Placement | None:
    """None for a conversation that is new here. `summary` is the last reply that may have been one."""
    if head and continues(head, request):
        return Placement(head)
    if head and head.scribe.wire is not request.wire:
        head = None
    shared = sum(1 for _ in takewhile(bool, map(str.__eq__, head.keys, request.keys))) if head else 0
    number, pointer = past.longest_start(request) or (None, None)
    length = pointer["length"] if pointer else 0
    if head and length <= shared and _is_rewritten(head, request, shared, summary):
        return Placement(head)
    if number is None or pointer is None:
        return None
    # A summary may follow the task at once. Whoever goes back to a step has its reply.
    is_summed_up = length < len(request.items) and not any(map(_is_models, request.items[length:]))
    if head and is_summed_up and pointer["thread"] == head.thread:
        return Placement(head)
    base = past.conversation(number, scribe)
    return Placement(base, number) if base else None


def _is_rewritten(head: Conversation, request: Request, shared: int, summary: str) -> bool:
    """Whether it has something of the head's end, though not all that led there."""
    rest, later = request.items[shared:], set(head.keys[shared:])
    if any(each.key in later and _is_distinctive(each) for each in rest):
        return True
    if holds_reply(head, rest) and any(_is_distinctive(each.item) for each in head.reply):
        return True
    if has_summary(rest, summary):
        return True
    pattern, texts = request.client.summary, (each.content.text for each in rest if each.content.role == "user")
    return bool(pattern and head.session == request.hints.session and any(map(pattern.search, texts)))


def _may_go_on(session: str | None, request: Request, length: int) -> bool:
    """A new session may begin with the same words. One that is forked has a reply too."""
    return session == request.hints.session or any(map(_is_models, request.items[: length + 1]))


def _is_models(item: Item) -> bool:
    return item.content.role == "assistant"


def _is_distinctive(item: Item) -> bool:
    said = item.content
    return bool(said.calls or said.answers or (_is_models(item) and len(said.text) >= DISTINCTIVE))
