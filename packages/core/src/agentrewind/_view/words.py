"""What a person is told that a record means."""

from agentrewind._run.history import History
from agentrewind._store.dropped import is_dropped
from agentrewind._store.records import CheckpointRecord, EffectRecord, RewindRecord
from agentrewind._store.state import ContextDue, RunRow
from agentrewind._turn import listing

_KINDS = {
    "present": "saved before a rewind",
    "partial": "saved during an interrupted rewind",
    "probe": "saved before a probe",
}
_REWINDS = {
    "model": "the agent rewound",
    "stall": "the agent rewound",
    "direct": "rewound",
    "fork": "forked, going back",
    "undo": "undone, back",
    "align": "the files followed the conversation",
    "best": "returned, for its progress,",
}


def state(run: RunRow, live: bool) -> str:
    turn = run.state.turn
    if live:
        return "live"
    if run.state.restoring:
        return "half-rewound"
    return "crashed" if turn.is_open else "rewound" if isinstance(turn.pending, ContextDue) else turn.ending or "idle"


def kind(history: History, record: CheckpointRecord) -> str | None:
    if is_dropped(record):
        return "dropped after damage"
    if record.kind == "present" and any(each.paths and each.saved == record.id for each in history.rewinds):
        return "saved before a restore"
    if record.kind == "probe" and record.label:
        return "set aside"
    return _KINDS.get(record.kind)


def rewind(record: RewindRecord) -> str:
    if record.paths:
        return f"the user {listing.restored(record)}"
    return f"{_REWINDS[record.kind]} to {record.target}"


def effect(record: EffectRecord) -> str:
    fate = "undone" if record.undone else "could not be undone" if record.failure else "still stands"
    return f"outside effect, {'a barrier, ' * record.barrier}{fate}"
