"""Gives each checkpoint's conversation as a change to an earlier one, so that the page holds a message once."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import compress, count, islice
from operator import ne
from typing import Any

from agentrewind._errors import DamagedStore
from agentrewind._run.history import History
from agentrewind._store.objects import Ref
from agentrewind._view.messages import TRANSCRIPT, Messages
from agentrewind._view.splitting import Splitter

type Piece = int | tuple[int, int]
"""A message's number, or the start and length of a stretch of the earlier conversation."""

MOST_PIECES = 100_000


class Conversations:
    def __init__(self, history: History, messages: Messages) -> None:
        self._history, self._messages = history, messages
        # A harness's own state follows its transcript, and repeats it.
        last = TRANSCRIPT if history.run.settings.get("harness") else None
        self._items = lru_cache(4)(Splitter(history.store.objects, messages.number, last).items)
        self._bases: dict[int | None, int | None] = {None: None}
        """For each checkpoint, the nearest one at or above it whose conversation the page has."""
        self._room = MOST_PIECES

    def at(self, number: int) -> dict[str, Any]:
        """Call for a parent before its children."""
        record = self._history.checkpoints[number]
        found = self._since(record.parent, record.context)
        self._bases[number] = number if "pieces" in found else self._bases[record.parent]
        return found

    def since_head(self) -> dict[str, Any] | None:
        """A turn's last reply comes after its last checkpoint."""
        head, newest = self._history.head, self._history.run.cursor.context
        if head is None or newest in (None, self._history.checkpoints[head].context):
            return None
        return self._since(head, newest)

    def _since(self, parent: int | None, context: Ref | None) -> dict[str, Any]:
        if context is None:
            return {"note": "No context was saved here."}
        base = self._bases[parent]
        try:
            earlier = [] if base is None else self._items(self._history.checkpoints[base].context)
            pieces = list(islice(_pieces(earlier, self._items(context)), self._room + 1))
        except (DamagedStore, ValueError) as error:
            return {"damage": f"This conversation is damaged: {error}."}
        if len(pieces) > self._room:
            return {"note": "This conversation is left out, to keep the page small. `agentrewind show` prints it."}
        self._room -= len(pieces)
        return {
            "base": base,
            "pieces": [self._messages.use(each) if isinstance(each, int) else each for each in pieces],
        }


def _pieces(earlier: list[int], now: list[int]) -> Iterator[Piece]:
    places: dict[int, int] = {}
    at = expected = 0
    while at < len(now):
        start: int | None = expected if expected < len(earlier) else None
        if start is not None and earlier[start] != now[at]:
            places = places or dict(zip(earlier, count()))
            start = places.get(now[at])
        if start is None:
            yield now[at]
            at += 1
        else:
            length = _shared_length(earlier[start:], now[at:])
            yield start, length
            at, expected = at + length, start + length


def _shared_length(one: list[int], other: list[int]) -> int:
    if other[: len(one)] == one:
        return len(one)
    return next(compress(count(), map(ne, one, other)), len(other))
