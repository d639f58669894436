"""Turns what a mirror's heads say into records, provided that they are well typed and agree with each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agentrewind._mirror import shapes
from agentrewind._mirror.errors import Unsound
from agentrewind._mirror.heads import Head, Key, Kind
from agentrewind._mirror.sound_objects import SoundObjects, is_path
from agentrewind._store.objects import Ref
from agentrewind._store.records import CheckpointRecord, Cursor, EffectRecord, MoveRecord, RunRow, Span
from agentrewind._text import clip

type Bodies = Mapping[tuple[Kind, Key], bytes]


@dataclass
class Records:
    row: RunRow
    checkpoints: list[CheckpointRecord]
    moves: list[MoveRecord]
    effects: list[EffectRecord]
    image_copies: dict[bytes, Ref]


def decode(name: str, last: Head, bodies: Bodies) -> Records:
    run = Records(
        _row(name, last),
        _numbered(CheckpointRecord, last, bodies),
        _numbered(MoveRecord, last, bodies),
        _numbered(EffectRecord, last, bodies),
        {},
    )
    for (kind, path), body in bodies.items():
        if kind == "image":
            copy = shapes.unpack(body, "a file from the image")
            shapes.require(shapes.ImageCopy, copy, "a file from the image")
            if not (isinstance(path, bytes) and is_path(path)):
                raise Unsound(f"a file from the image has the unsafe path {clip(repr(path), 80)}")
            run.image_copies[path] = copy["content"]
    _check_checkpoints(run)
    _check_moves(run)
    _check_effects(run)
    _check_cursor(run)
    return run


def check_objects(run: Records, objects: SoundObjects) -> None:
    cursor = run.row.cursor
    holders: list[CheckpointRecord | Cursor] = [*run.checkpoints, cursor]
    for each in holders:
        for ref in [*([] if each.files is None else [each.files]), *(ref for span in each.foreign for ref in span)]:
            objects.snapshot(ref)
        if each.context is not None:
            objects.document(each.context)
    # Parsing every context would cost the square of the run's length.
    if cursor.context is not None:
        objects.json(cursor.context)
    for ref in {each.parts for each in run.checkpoints if each.parts is not None}:
        shapes.require(shapes.Parts, objects.json(ref), "the state of the parts")
    for ref in {effect.arguments for effect in run.effects}:
        objects.json(ref)
    for ref in run.image_copies.values():
        objects.file(ref)


def has_shell(run: Records, objects: SoundObjects) -> bool:
    parts = {each.parts for each in run.checkpoints if each.parts}
    present = run.row.cursor.notes.get("activity", {}).get("state")
    return bool(present) or any(objects.json(ref).get("shell") for ref in parts)


def _row(name: str, last: Head) -> RunRow:
    state = shapes.unpack(last.state, "the run's state")
    shapes.require(shapes.State, state, "the run's state")
    if state["name"] != name:
        raise Unsound(f"it holds a run called {clip(state['name'], 80)} in that one's place")
    settings = {"config": state["config"], "harness": state["harness"], "protected": []}
    settings |= {key: state[key] for key in ("inherited_effects", "origins") if key in state}
    if not all(map(_is_absolute, state.get("origins", ()))):
        raise Unsound("an earlier workspace of the run is not an absolute path")
    if container := state["container"]:
        settings["container"] = container
        if not (container.get("remote") or container.keys() >= {"id", "image", "protect", "mounts"}):
            raise Unsound("the run's container is not described in full")
    elif not _is_absolute(state["workspace"]):
        raise Unsound("the run's workspace is not an absolute path")
    shapes.require_json(settings, "the run's settings")
    cursor = shapes.build(Cursor, state["cursor"], "the cursor")
    return RunRow(last.run, name, state["workspace"], state["created"], state["created"], settings, cursor)


def _is_absolute(text: str) -> bool:
    try:
        return text.startswith("/") and is_path(text[1:].encode(errors="surrogateescape"))
    except UnicodeError:
        return False


def _numbered[R: (CheckpointRecord, MoveRecord, EffectRecord)](kind: type[R], last: Head, bodies: Bodies) -> list[R]:
    found = {key: body for (each, key), body in bodies.items() if each == kind.KIND}
    count = next((count for each, (count, _) in last.tips.items() if each == kind.KIND), 0)
    if len(found) != count or not all(number in found for number in range(count)):
        raise Unsound(f"its {kind.KIND} records are not numbered from 0 to {count - 1}")
    built = []
    for number in range(count):
        what = f"{kind.KIND} {number}"
        built.append(shapes.build(kind, shapes.unpack(found[number], what), what))
        if built[-1].id != number:
            raise Unsound(f"{what} has another number inside")
    return built


def _check_checkpoints(run: Records) -> None:
    for each in run.checkpoints:
        what = f"checkpoint {each.id}"
        _require_notes(shapes.CheckpointNotes, each.notes, what)
        _require_spans(each.foreign, what)
        # An earlier parent also rules out a cycle.
        _require_among(each.id, [each.parent], f"the parent of {what}")
        _require_among(len(run.checkpoints), [each.notes.get("after")], f"the step before {what}")
        _require_among(len(run.moves), [each.notes.get("rewound")], f"the rewind before {what}")


def _check_moves(run: Records) -> None:
    for each in run.moves:
        what = f"move {each.id}"
        _require_notes(shapes.Facts, each.facts, what)
        for listed in (value for value in each.facts.values() if isinstance(value, dict)):
            shapes.require(shapes.Listed, listed, what)
        _require_among(len(run.checkpoints), [each.saved, each.target], f"a checkpoint of {what}")


def _check_effects(run: Records) -> None:
    for each in run.effects:
        _require_among(len(run.checkpoints), [each.after], f"the checkpoint before effect {each.id}")
        _require_among(len(run.checkpoints) + 1, [each.before], f"the checkpoint after effect {each.id}")


def _check_cursor(run: Records) -> None:
    cursor = run.row.cursor
    if cursor.restoring is not None:
        raise Unsound("it holds a half-finished rewind, which a push never sends")
    _require_notes(shapes.CursorNotes, cursor.notes, "the cursor")
    _require_spans(cursor.foreign, "the cursor")
    follow = cursor.notes.get("follow", {})
    named = [cursor.head, cursor.notes.get("step"), follow.get("checkpoint"), follow.get("origin")]
    _require_among(len(run.checkpoints), named, "a checkpoint that the cursor names")
    _require_among(len(run.moves), [follow.get("move")], "the rewind that the cursor names")


def _require_notes(shape: Any, notes: dict[str, Any], what: str) -> None:
    shapes.require_json(notes, what)
    shapes.require(shape, notes, what)


def _require_spans(spans: list[Span], what: str) -> None:
    if any(len(span) != 2 for span in spans):
        raise Unsound(f"{what} has a wrong `foreign`")


def _require_among(count: int, numbers: Iterable[int | None], what: str) -> None:
    if any(number is not None and not 0 <= number < count for number in numbers):
        raise Unsound(f"{what} does not exist")
