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
    from_here,
    iso,
    live_runs,
    local_time,
    open_history,
    open_store,
    say,
    say_json,
    say_table,
)
from agentrewind._cli.path_arguments import PathsArgument
from agentrewind._errors import NotFound
from agentrewind._run import differences, memory
from agentrewind._store import reserve, tables
from agentrewind._store.dropped import is_dropped
from agentrewind._store.records import CheckpointRecord, RewindRecord
from agentrewind._store.state import RunRow
from agentrewind._store.store import locate
from agentrewind._text import clip, shown, some
from agentrewind._turn import listing
from agentrewind._turn.context import Context, Message
from agentrewind._view import words

_LEGEND = "The number beside a step undoes it. * is the head, x is abandoned."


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


def log(name: RunName, paths: PathsArgument = None, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Draw a run's steps and rewinds as a tree. Rewinding to the number beside a step undoes it."""
    with open_history(name, store) as history:
        live = name in live_runs(history.store)
        if paths:
            ends = differences.steps_that_changed(history, [from_here(history, path) for path in paths])
        else:
            ends = differences.step_ends(history)
        if as_json:
            listed = {
                "checkpoints": [_checkpoint_json(record) for record in (ends if paths else history.checkpoints)],
                "steps": [_step_json(end) for end in ends],
                "rewinds": [_rewind_json(rewind) for rewind in history.rewinds],
            }
            usage = history.run.settings.details.get("usage")
            say_json(_run_json(history.run, live) | listed | ({"usage": usage} if usage else {}))
            return
        from agentrewind._view import terminal

        state = words.state(history.run, live)
        say(f"{name} in {shown(history.run.workspace)} ({state}). {_LEGEND}")
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        if not paths:
            is_ascii = not (sys.stdout.encoding or "utf").lower().startswith("utf")
            say(*terminal.draw(history, columns, ascii_only=is_ascii))
        elif ends:
            say(*terminal.draw_steps(history, ends, columns))
        else:
            say(f"No step changed {some(paths, 3)}.")


def show(
    name: RunName,
    number: Annotated[int | None, typer.Argument(metavar="[CHECKPOINT]", help="Default: the head.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show one checkpoint with its context, and the steps that a rewind to it undoes first."""
    with open_history(name, store) as history:
        record = history.record((history.head or 0) if number is None else number)
        context = history.context(record.context)
        ends = [end for end in differences.step_ends(history) if end.parent == record.id]
        steps = [f"  {listing.happened(history, end) or 'nothing changed'} (led to {end.id})" for end in ends]
        changed, count = listing.changed_in(history, record, len(record.changed))
    transcript = Context.from_json(context).transcript if context and history.run.settings.harness else None
    if as_json:
        if transcript is not None:
            context = [_message_json(each) for each in transcript]
        say_json(_checkpoint_json(record) | {"steps": [_step_json(end) for end in ends], "context": context})
        return
    after = "" if record.parent is None else f", after {record.parent}"
    say(f"Checkpoint {record.id} of {name}, {local_time(record.created)}{after}")
    say(*filter(None, [record.label and clip(record.label, 4_000), words.kind(history, record)]))
    if record.changed:
        say(f"Changed since {record.parent}: {some(changed, len(record.changed), count)}")
    if record.uncaptured:
        say(f"Not saved: {', '.join(record.uncaptured)}")
    for rewind in (rewind for rewind in history.rewinds if rewind.saved == record.id):
        say(f"From here: {words.rewind(rewind)}", *memory.facts(rewind.facts))
    if steps:
        say(f"Next, and undone by a rewind to {record.id}:", *steps)
    if context is not None:
        say("", f"The context at {record.id}, which a rewind to it keeps:")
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


def _step_json(end: CheckpointRecord) -> dict[str, Any]:
    """`checkpoint` undoes it."""
    told = _checkpoint_json(end)
    return {"checkpoint": end.parent, "next": end.id} | {
        key: told[key] for key in ("actions", "changed", "changed_count", "checks")
    }


def _rewind_json(rewind: RewindRecord) -> dict[str, Any]:
    return {
        "by": rewind.kind,
        "created": iso(rewind.created),
        "saved": rewind.saved,
        "checkpoint": rewind.target,
        "lesson": rewind.lesson,
    } | ({"paths": rewind.paths} if rewind.paths else {})
