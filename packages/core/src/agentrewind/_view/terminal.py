"""Draws the tree in characters."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from textwrap import wrap

from rich.cells import chop_cells

from agentrewind._run.history import History
from agentrewind._store.records import CheckpointRecord
from agentrewind._text import clip, printable
from agentrewind._turn import listing
from agentrewind._view import layout, words
from agentrewind._view.layout import Row

_NARROWEST_TEXT = 20
_TO_ASCII = str.maketrans("│├┬─", "||.-")

type _Entry = tuple[str, str, str, str]
"""A line's graph, number, time and text."""


def draw(history: History, columns: int | None, *, ascii_only: bool = False) -> Iterator[str]:
    """Text is wrapped to `columns`, as a terminal's own wrapping would let it pose as a row."""
    conversations = layout.arrange(history)
    if not conversations:
        yield "It has no checkpoints yet."
        return
    width = 2 * max(row.lane for rows in conversations for row in rows) + 1
    for count, rows in enumerate(conversations, 1):
        if len(conversations) > 1:
            yield from ("", f"Conversation {count}")
        for row in rows:
            node, rails = _node(row).ljust(width), _rails(row.rails).ljust(width)
            if ascii_only:
                node, rails = node.translate(_TO_ASCII), rails.translate(_TO_ASCII)
            for entry in [_step(history, row, node), *_notes(row, rails)]:
                yield from _lines(history, entry, rails, columns)


def draw_steps(history: History, ends: Sequence[CheckpointRecord], columns: int | None) -> Iterator[str]:
    """Only the steps that led to these checkpoints, each with what it has as `changed`, and with no tree."""
    changed = {end.id: end.changed for end in ends}
    for row in (row for rows in layout.arrange(history) for row in rows):
        if row.end and row.end.id in changed:
            yield from _lines(history, _step(history, row, _mark(row), changed[row.end.id]), "", columns)


def _step(history: History, row: Row, graph: str, changed: Sequence[str] = ()) -> _Entry:
    label = f"[{clip(row.start.label, 100)}]" if row.start and row.start.label else None
    empty = "nothing changed" if row.start else "start"
    step = (listing.happened(history, row.end, changed) or empty) if row.end else None
    text = " | ".join(filter(None, [label, row.kind, step])) or "no further step"
    return graph, str(row.start.id) if row.start else "", _time(row.latest.created), text


def _notes(row: Row, rails: str) -> Iterator[_Entry]:
    for effect in row.effects:
        yield rails, "!", "", f"{words.effect(effect)}: {effect.summary}"
    # A step tells of its own restore.
    for rewind in () if row.end else row.rewinds:
        lesson = f": {clip(rewind.lesson, 300)}" if rewind.lesson else ""
        yield rails, "", _time(rewind.created), f"{'' if rewind.paths else '<- '}{words.rewind(rewind)}{lesson}"


def _lines(history: History, entry: _Entry, rails: str, columns: int | None) -> Iterator[str]:
    graph, number, time, text = entry
    margin = f"{graph}  {number:>{len(str(len(history.checkpoints) - 1))}}  {time:8}  "
    for line in _wrapped(text, columns and max(columns - len(margin), _NARROWEST_TEXT)):
        yield f"{margin}{line}".rstrip()
        margin = rails.ljust(len(margin))


def _rails(rails: tuple[bool, ...]) -> str:
    return " ".join("│" if rail else " " for rail in rails)


def _node(row: Row) -> str:
    lanes = ["│ " if rail else "  " for rail in row.rails[:-1]]
    if row.forks:
        lanes[-1] = "├─"
    return "".join(lanes) + _mark(row)


def _mark(row: Row) -> str:
    return "┬" if row.start is None else "*" if row.is_head else "x" if row.abandoned else "o"


def _time(timestamp: float) -> str:
    return f"{datetime.fromtimestamp(timestamp):%H:%M:%S}"


def _wrapped(text: str, cells: int | None) -> list[str]:
    line = printable(" ".join(text.split()))
    if not cells or not line:
        return [line]
    # `wrap` counts characters, and some take two cells.
    return [piece for part in wrap(line, cells, break_on_hyphens=False) for piece in chop_cells(part, cells)]
