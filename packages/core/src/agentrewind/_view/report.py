"""Everything that the page shows, as one JSON value."""

import os
import shlex
from pathlib import Path
from typing import Any

from agentrewind._run import memory
from agentrewind._run.history import History
from agentrewind._store.dropped import is_dropped
from agentrewind._store.records import CheckpointRecord, CheckResults, EffectRecord, RewindRecord
from agentrewind._text import clip, printable, shown
from agentrewind._turn import checks
from agentrewind._view import layout, words
from agentrewind._view.conversations import Conversations
from agentrewind._view.diffs import Diffs
from agentrewind._view.layout import Row
from agentrewind._view.messages import Messages
from agentrewind._view.saved_files import SavedFiles
from agentrewind._view.secrets import Secrets


def build(history: History, *, live: bool, store: Path | None, with_secrets: bool) -> dict[str, Any]:
    """`store` is for the commands that the page offers."""
    run, secrets, messages = history.run, Secrets(shown=with_secrets), Messages()
    warnings = ["This page includes secrets. Do not share it."] if with_secrets else []
    with history.store.using():
        files = SavedFiles(history)
        if not with_secrets and not files.teach(secrets):
            warnings.append("Some saved files are damaged, so secrets from them may not be masked.")
        # These come first, as they can find further keys to mask.
        diffs = list(map(Diffs(history, files, secrets).at, history.checkpoints))
        conversations = Conversations(history, messages)
        contexts = [conversations.at(record.id) for record in history.checkpoints]
        since_head = conversations.since_head()
    rows = [row for conversation in layout.arrange(history) for row in conversation]
    return {
        "name": printable(run.name),
        "workspace": shown(os.path.basename(run.workspace) or run.workspace),
        "harness": run.settings.harness,
        "state": words.state(run, live),
        "head": history.head,
        "command": _rewind_command(run.name, store),
        "warnings": warnings,
        "checkpoints": [
            _checkpoint(history, record, secrets) | {"files": diffs[record.id], "context": contexts[record.id]}
            for record in history.checkpoints
        ],
        "rows": [_row(row, secrets) for row in rows],
        "sinceHead": since_head,
        "messages": messages.table(secrets),
    }


def _row(row: Row, secrets: Secrets) -> dict[str, Any]:
    fields = {
        "kind": row.kind,
        "forks": row.forks,
        "abandoned": row.abandoned,
        "head": row.is_head,
        "moves": [_rewind(rewind, secrets) for rewind in row.rewinds],
        "effects": [_effect(effect, row, secrets) for effect in row.effects],
    }
    place = {"start": row.start and row.start.id, "end": row.end and row.end.id, "lane": row.lane}
    return place | {key: value for key, value in fields.items() if value}


def _checkpoint(history: History, record: CheckpointRecord, secrets: Secrets) -> dict[str, Any]:
    """With the step that led to it."""
    tag, title = _headline(record)
    fields = {
        "label": record.label and clip(secrets.mask(record.label), 500),
        "tag": tag and clip(secrets.mask(tag), 60),
        "title": clip(secrets.mask(title), 200),
        "failed": any(action.failed for action in record.summary.actions),
        "changed": record.changed_count,
        "uncaptured": [clip(secrets.mask(each), 200) for each in record.uncaptured],
        "checks": record.summary.checks and _checks(record.summary.checks, secrets),
        "unreachable": record.context is None and bool(history.run.settings.harness),
        "dropped": is_dropped(record),
    }
    place = {"id": record.id, "parent": record.parent, "created": int(record.created)}
    return place | {key: value for key, value in fields.items() if value}


def _headline(record: CheckpointRecord) -> tuple[str | None, str]:
    summary = record.summary
    if actions := summary.actions:
        more = f" +{len(actions) - 1}" if len(actions) > 1 else ""
        return actions[0].tool + more, actions[0].arguments
    if summary.rewind is not None:
        return None, "came back here with a lesson"
    if summary.said:
        return "user", summary.said[-1].text
    if summary.reply is not None:
        return "reply", summary.reply
    return None, ", ".join(record.changed[:3])


def _checks(recorded: CheckResults, secrets: Secrets) -> dict[str, Any]:
    return {
        "tally": checks.tally(recorded),
        "words": checks.tally(recorded, in_words=True),
        "share": checks.reach(recorded) / (recorded.total or 1),
        "passed": [clip(secrets.mask(name), 200) for name in recorded.passed],
        "failed": clip(secrets.mask(recorded.failed or ""), 200),
        "detail": printable(secrets.mask(recorded.detail)),
    }


def _rewind(rewind: RewindRecord, secrets: Secrets) -> dict[str, Any]:
    return {
        "target": rewind.target,
        "jumps": not rewind.paths,
        "words": secrets.mask(words.rewind(rewind)),
        "lesson": printable(secrets.mask(rewind.lesson or "")),
        "facts": [printable(secrets.mask(fact)) for fact in memory.facts(rewind.facts)],
    }


def _effect(effect: EffectRecord, row: Row, secrets: Secrets) -> dict[str, Any]:
    return {
        "words": words.effect(effect) + ("" if row.end else ", since this checkpoint"),
        "summary": printable(secrets.mask(effect.summary)),
        "failure": printable(secrets.mask(effect.failure or "")),
        "undone": effect.undone,
    }


def _rewind_command(name: str, store: Path | None) -> tuple[str, str]:
    """What comes before a checkpoint's number, and what comes after."""
    option = f" --store {_quoted(str(store))}" if store else ""
    if name.startswith("-"):
        return f"agentrewind rewind{option} -- {_quoted(name)} ", ""
    return f"agentrewind rewind {_quoted(name)} ", option


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelt)}'"
