"""Sums up what happened between two checkpoints."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from blake3 import blake3

from agentrewind._hooks import Action, Step
from agentrewind._store.records import CheckpointRecord
from agentrewind._text import clip
from agentrewind._turn.context import Message

_ACTIONS_KEPT = 12
_SAID_LIMIT = 24_000


def summarize(new: Sequence[Message]) -> dict[str, Any]:
    """The notes of a checkpoint, from the messages that its parent did not have."""
    results = {message.answers: message for message in new if message.answers}
    actions = []
    for call in [call for message in new for call in message.calls][-_ACTIONS_KEPT:]:
        result = results.get(call.id)
        text, failed = (result.text, result.failed) if result else ("", False)
        digests = _digest([call.tool, call.arguments]), _digest(text)
        actions.append([clip(call.tool, 60), describe(call.arguments, 300), clip(text, 200), failed, *digests])
    said = [[message.id, _bounded(message.text)] for message in new if message.role == "user"]
    replies = [clip(each.text, 200) for each in new if each.role == "assistant" and not each.calls]
    return {key: value for key, value in {"actions": actions, "said": said, "reply": replies[-1:]}.items() if value}


def describe(arguments: Mapping[str, Any], limit: int) -> str:
    if len(arguments) == 1:
        return clip(str(*arguments.values()), limit)
    return clip(", ".join(f"{key}={clip(str(value), limit // 3)}" for key, value in arguments.items()), limit)


def actions(record: CheckpointRecord) -> list[Action]:
    return [Action(*action) for action in record.notes.get("actions", ())]


def to_step(record: CheckpointRecord) -> Step:
    checks = record.notes.get("checks", {})
    return Step(
        checkpoint=record.id,
        parent=record.parent,
        actions=actions(record),
        changed_count=record.changed_count,
        versions=record.versions,
        passed=checks.get("passed", ()),
        failed=checks.get("failed"),
        after_rewind="rewound" in record.notes,
        progress=checks.get("progress", 0.0),
    )


def said(records: Iterable[CheckpointRecord]) -> list[list[str]]:
    """The id and text of each user message that these checkpoints added."""
    return [message for record in records for message in record.notes.get("said", ())]


def reworded(record: CheckpointRecord, transcript: Sequence[Message]) -> CheckpointRecord:
    """With its user messages as the model gets them, so that a rewind carries nothing that a guard took out."""
    now = {message.id: _bounded(message.text) for message in transcript if message.role == "user"}
    messages = [[id, now.get(id, text)] for id, text in said([record])]
    return replace(record, notes=record.notes | {"said": messages}) if messages else record


def _bounded(text: str) -> str:
    return text if len(text) <= _SAID_LIMIT else f"{text[:_SAID_LIMIT]} [cut]"


def _digest(value: Any) -> str:
    return blake3(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest(8)
