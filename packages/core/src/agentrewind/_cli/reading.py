"""`runs`, `log` and `show`."""

import json
import shutil
import sys
from textwrap import indent
from typing import Annotated, Any

import typer

from agentrewind._cli.common import (
    JsonOption,
    RunName,
    StoreOption,
    iso,
    live_runs,
    local_time,
    open_history,
    open_store,
    say,
    say_json,
    say_table,
)
from agentrewind._errors import NotFound
from agentrewind._run import memory
from agentrewind._store import reserve, tables
from agentrewind._store.dropped import is_dropped
from agentrewind._store.records import CheckpointRecord, RewindRecord
from agentrewind._store.state import RunRow
from agentrewind._store.store import locate
from agentrewind._text import clip, shown, some
from agentrewind._turn.context import Context, Message
from agentrewind._view import words


def runs(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """List the runs in the store, newest last."""
    try:
        # Someone whose disk is full needs the names to give to `gc`.
        with reserve.borrowed(locate(store)), open_store(store) as opened, opened.using():
            live = live_runs(opened)
            found = [(run, tables.count(opened.db, run.id, CheckpointRecord)) for run in tables.runs(opened.db)]
    except NotFound:
        if store:
            raise
        found = []
    if as_json:
        say_json([_run_json(run, run.name in live) | {"checkpoints": count} for run, count in found])
    elif found:
        rows = [
            [run.name, words.state(run, run.name in live), str(count), local_time(run.updated), shown(run.workspace)]
            for run, count in found
        ]
        say_table([["RUN", "STATE", "CHECKPOINTS", "UPDATED", "WORKSPACE"], *rows])
    else:
        say(f"There are no runs in {shown(locate(store))}.")


def log(name: RunName, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Draw a run's checkpoints as a tree, each with what led to it, and its rewinds."""
    with open_history(name, store) as history:
        live = name in live_runs(history.store)
    if as_json:
        listed = [_checkpoint_json(record) for record in history.checkpoints]
        rewinds = [_rewind_json(rewind) for rewind in history.rewinds]
        say_json(_run_json(history.run, live) | {"checkpoints": listed, "rewinds": rewinds})
        return
    from agentrewind._view import terminal

    state = words.state(history.run, live)
    say(f"{name} in {shown(history.run.workspace)} ({state}). * is the head, x is abandoned.")
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    say(*terminal.draw(history, columns, ascii_only=not (sys.stdout.encoding or "utf").lower().startswith("utf")))


def show(
    name: RunName,
    number: Annotated[int | None, typer.Argument(metavar="[CHECKPOINT]", help="Default: the head.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one checkpoint, with its context."""
    with open_history(name, store) as history:
        record = history.record((history.head or 0) if number is None else number)
        context = history.context(record.context)
    transcript = Context.from_json(context).transcript if context and history.run.settings.harness else None
    if as_json:
        if transcript is not None:
            context = [_message_json(each) for each in transcript]
        say_json(_checkpoint_json(record) | {"context": context})
        return
    after = "" if record.parent is None else f", after {record.parent}"
    say(f"Checkpoint {record.id} of {name}, {local_time(record.created)}{after}")
    say(*filter(None, [record.label and clip(record.label, 4_000), words.kind(record)]))
    if record.changed:
        say(f"Changed: {some(record.changed, len(record.changed), record.changed_count)}")
    if record.uncaptured:
        say(f"Not saved: {', '.join(record.uncaptured)}")
    for rewind in (rewind for rewind in history.rewinds if rewind.saved == record.id):
        say(f"From here: {words.rewind(rewind)}", *memory.facts(rewind.facts))
    for message in transcript or ():
        calls = [f"{call.tool}({json.dumps(call.arguments, ensure_ascii=False)})" for call in message.calls]
        say("", f"{message.role}:", *(indent(text, "  ") for text in (message.text, *calls) if text))
    if transcript is None and context is not None:
        say("", json.dumps(context, indent=2, ensure_ascii=False))


def _run_json(run: RunRow, live: bool) -> dict[str, Any]:
    return {
        "name": run.name,
        "workspace": run.workspace,
        "state": words.state(run, live),
        "head": run.state.head,
        "updated": iso(run.updated),
    }


def _message_json(message: Message) -> dict[str, Any]:
    return {
        "id": message.id,
        "role": message.role,
        "text": message.text,
        "calls": [call._asdict() for call in message.calls],
        "answers": message.answers,
        "failed": message.failed,
    }


def _checkpoint_json(record: CheckpointRecord) -> dict[str, Any]:
    checks = record.summary.checks
    return {
        "id": record.id,
        "parent": record.parent,
        "created": iso(record.created),
        "kind": record.kind,
        "label": record.label,
        "dropped": is_dropped(record),
        "actions": [
            {"tool": each.tool, "arguments": each.arguments, "result": each.result, "failed": each.failed}
            for each in record.summary.actions
        ],
        "changed": record.changed,
        "changed_count": record.changed_count,
        "uncaptured": record.uncaptured,
        "checks": checks and {"passed": checks.passed, "failed": checks.failed, "total": checks.total},
    }


def _rewind_json(rewind: RewindRecord) -> dict[str, Any]:
    return {
        "by": rewind.kind,
        "created": iso(rewind.created),
        "saved": rewind.saved,
        "checkpoint": rewind.target,
        "lesson": rewind.lesson,
    } | ({"paths": rewind.paths} if rewind.paths else {})
