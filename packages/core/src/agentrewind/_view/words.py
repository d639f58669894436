"""What a person is told that a record means."""

from agentrewind._store.records import EffectRecord, MoveRecord, RunRow

KINDS = {"present": "saved before a rewind", "partial": "saved during an interrupted rewind"}
_MOVES = {
    "model": "the agent rewound",
    "direct": "rewound",
    "fork": "forked, going back",
    "undo": "undone, back",
    "align": "the files followed the conversation",
    "best": "returned, for its progress,",
}


def state(run: RunRow, live: bool) -> str:
    notes = run.cursor.notes
    if live:
        return "live"
    if run.cursor.restoring:
        return "half-rewound"
    return "crashed" if "live" in notes else "rewound" if "follow" in notes else notes.get("status", "idle")


def move(record: MoveRecord) -> str:
    kind = "fork" if record.facts.get("by") == "fork" else record.kind
    return f"{_MOVES[kind]} to {record.target}"


def effect(record: EffectRecord) -> str:
    fate = "undone" if record.undone else "could not be undone" if record.failure else "still stands"
    return f"outside effect, {'a barrier, ' * record.barrier}{fate}"
