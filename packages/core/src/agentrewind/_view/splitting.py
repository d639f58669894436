"""Splits saved contexts into their items, reading each stored chunk once however many contexts share it.

An item is an element of an outermost list, or a value that is in no list. A context is a tree of chunks that are cut
without regard to JSON, so the scanner can stop at any byte, and what it found below a reference is remembered
together with the state in which it got there.
"""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from agentrewind._store.objects import NODE, Objects, Ref

type Keys = tuple[str, ...]
"""The way to an item through the objects around it."""

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"|(?P<open>\\?)\Z)|[][{},:]')


class _State(NamedTuple):
    keys: Keys = ()
    depth: int = 0
    """Brackets open since the outermost list began."""
    quote: str = ""
    """What opened the string that the chunk ended in, and any escape that was cut short."""
    pending: int | None = None
    """The last piece of an unfinished item."""
    done: bool = False


class Splitter:
    def __init__(self, objects: Objects, number: Callable[[Keys, str], int], last: Keys | None) -> None:
        """`number` is given each item's JSON. Nothing is read after the list at `last`."""
        self._objects, self._number, self._last = objects, number, last
        self._found: dict[tuple[Ref, _State], tuple[list[int], _State]] = {}
        self._pieces: list[tuple[int | None, str]] = []
        self._piece_numbers: dict[tuple[int | None, str], int] = {}

    def items(self, context: Ref) -> list[int]:
        items, state = self._read(context, _State())
        if state.pending is not None:
            items.append(self._number((), self._joined(state.pending, "")))
        return items

    def _read(self, ref: Ref, state: _State) -> tuple[list[int], _State]:
        if not ref.startswith(NODE):
            return self._scan(self._objects.get(ref).decode("ascii"), state)
        items = []
        for child in self._objects.children(ref):
            key = child, state
            if (known := self._found.get(key)) is None:
                known = self._found[key] = self._read(child, state)
            items += known[0]
            if (state := known[1]).done:
                break
        return items, state

    def _scan(self, chunk: str, state: _State) -> tuple[list[int], _State]:
        keys, depth, quote, pending, _ = state
        text, start, quote = quote + chunk, len(quote), ""
        items: list[int] = []
        for token in _TOKEN.finditer(text):
            sign = text[token.start()]
            if sign == '"':
                quote = "" if token["open"] is None else f'"{token["open"]}'
                continue
            if depth > 1 or (depth == 1 and sign in "[{"):
                depth += (sign in "[{") - (sign in "]}")
                continue
            before = self._joined(pending, text[start : token.start()])
            start, pending = token.end(), None
            if sign == ":":
                keys = (*keys[:-1], json.loads(before))
            elif before:
                items.append(self._number(keys, before))
            if sign in "{}":
                keys = (*keys, "") if sign == "{" else keys[:-1]
            elif sign in "[]":
                depth = int(sign == "[")
                if sign == "]" and keys == self._last:
                    return items, _State(done=True)
        if start < len(text):
            pending = self._piece(pending, text[start:])
        return items, _State(keys, depth, quote, pending)

    def _piece(self, previous: int | None, text: str) -> int:
        """Equal pieces get one number, so that contexts with different beginnings meet in the same state."""
        number = self._piece_numbers.setdefault((previous, text), len(self._pieces))
        if number == len(self._pieces):
            self._pieces.append((previous, text))
        return number

    def _joined(self, piece: int | None, end: str) -> str:
        texts = [end]
        while piece is not None:
            piece, text = self._pieces[piece]
            texts.append(text)
        return "".join(reversed(texts))
