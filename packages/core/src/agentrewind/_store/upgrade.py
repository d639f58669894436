"""What format 1's dictionaries mean in today's types. Readers, the migration and pulls all come through `upgrade`."""

import json
from dataclasses import replace
from typing import Any

from agentrewind._hooks import Action
from agentrewind._store.records import CheckpointRecord, CheckResults, Facts, Listed, RewindRecord, Said, StepSummary
from agentrewind._store.state import ContextDue, Intent, ModelRequest, RunSettings, RunState, ShellState, TurnState

type _Fields = dict[str, Any]

REWIND_KIND = "move"
"""What format 1 calls the record of a rewind."""


def upgrade(kind: type, fields: _Fields) -> Any:
    """Raises ValueError if `fields` has another shape. The types of the values are still to be checked.

    `RunSettings` and `RunState` are both made from a run's old settings, with its cursor under "cursor".
    """
    upgraders = {CheckpointRecord: _checkpoint, RewindRecord: _rewind, RunSettings: _settings, RunState: _state}
    try:
        return upgraders[kind](fields) if kind in upgraders else fields
    except (AttributeError, LookupError, RecursionError, TypeError) as error:
        raise ValueError("it is not as format 1 has it") from error


def _checkpoint(old: _Fields) -> CheckpointRecord:
    notes = old["notes"]
    summary = StepSummary(
        last_message=_text(notes.get("anchor")),
        previous_step=notes.get("after"),
        actions=tuple(_action(*each) for each in notes.get("actions", ())),
        said=_said(notes),
        reply=notes["reply"][-1] if notes.get("reply") else None,
        checks=_checks(notes.get("checks")),
        rewind=notes.get("rewound"),
    )
    return CheckpointRecord(**{key: value for key, value in old.items() if key != "notes"}, summary=summary)


def _text(value: object) -> str | None:
    """Format 1 took whatever a plugin or an adapter gave it, such as a number for a message's id."""
    return None if value is None else str(value)


def _action(tool: str, arguments: str, result: str, failed: object, call_digest: str, result_digest: str) -> Action:
    return Action(tool, arguments, result, bool(failed), call_digest, result_digest)


def _said(notes: _Fields) -> tuple[Said, ...]:
    return tuple(Said(str(id), text) for id, text in notes.get("said", ()))


def _checks(old: _Fields | None) -> CheckResults | None:
    return None if old is None else replace(CheckResults(**old), failed=_text(old.get("failed")))


def _rewind(old: _Fields) -> RewindRecord:
    """It gets no tag, as the memory that a conversation has of it has none."""
    known = old["facts"]

    def listed(key: str) -> Listed | None:
        return Listed(**known[key]) if key in known else None

    facts = Facts(
        reverted=listed("reverted"),
        parts=listed("parts"),
        stopped=listed("stopped"),
        gone=listed("gone"),
        kept=listed("kept"),
        unmatched=listed("unmatched"),
        foreign=listed("foreign"),
        left=listed("left"),
        remarks=known["notes"]["first"] if "notes" in known else (),
        failed_check=known.get("check"),
        said=tuple(Said("", text) for text in known.get("said", ())),
    )
    fields: _Fields = old | {"kind": known.get("by", old["kind"]), "facts": facts}
    return RewindRecord(**fields)


def _settings(old: _Fields) -> RunSettings:
    notes = old["cursor"]["notes"]
    return RunSettings(
        config=old.get("config", {}),
        harness=old.get("harness"),
        details=json.loads(json.dumps(notes.get("details") or {}, default=repr)),
        # Only a fork or a pull left `origins`, and nothing tells the two apart.
        details_were_pulled="origins" in old and not notes.get("own_details"),
        protected=old.get("protected", ()),
        container=old.get("container") or None,
        origins=old.get("origins", ()),
        inherited_effects=old.get("inherited_effects", 0),
        is_unvetted=bool(old.get("pulled")),
    )


def _state(old: _Fields) -> RunState:
    cursor = old["cursor"]
    notes, intent, shell = cursor["notes"], cursor["restoring"], cursor["notes"].get("activity")
    return RunState(
        head=cursor["head"],
        context=cursor["context"],
        files=cursor["files"],
        author="agent" if cursor["acting"] else "processes" if notes.get("busy") else "others",
        foreign=cursor["foreign"],
        shell=None if shell is None else ShellState(shell.get("state") or {}, shell.get("holder")),
        restoring=None if intent is None else _intent(intent, notes, old.get("harness")),
        turn=_turn(notes),
    )


def _intent(old: _Fields, notes: _Fields, harness: str | None) -> Intent:
    """Format 1 worked out the turn's next state only once the files were back."""
    rewind = _rewind(old["move"])
    origin = notes.get("follow", {}).get("origin", rewind.saved)
    is_due = harness and rewind.kind != "align" and rewind.target != origin
    after = notes | {"follow": {"move": rewind.id, "origin": origin} if is_due else None} | old["notes"]
    turn = _turn({key: value for key, value in after.items() if value is not None})
    return Intent(rewind, old["files"], old["parts"], old["foreign"], turn)


def _turn(notes: _Fields) -> TurnState:
    failed, count = notes.get("streak", (None, 0))
    return TurnState(
        is_open="live" in notes,
        ending=notes.get("status"),
        step=notes.get("step"),
        phase="tools running" if notes.get("cut") else "tools ended" if notes.get("acted") else "saved",
        pending=_pending(notes),
        mark=notes.get("mark"),
        checks=_checks(notes.get("checked")),
        said=_said(notes),
        task=notes.get("task", 0),
        failures=None if failed is None else (str(failed), count),
        noticed=notes.get("noticed", ()),
    )


def _pending(notes: _Fields) -> ModelRequest | ContextDue | None:
    if "follow" in notes:
        return ContextDue(notes["follow"].get("move"), notes["follow"].get("origin"))
    if asked := notes.get("request"):
        return ModelRequest(asked["call"], asked["checkpoint"], asked["lesson"], asked["keep"])
    return None
