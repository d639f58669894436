"""Applies a rewind for an agent, and tells its adapter how the context must follow."""

from collections.abc import Callable, Sequence
from typing import Any

from agentrewind._errors import RewindError
from agentrewind._run import memory, rewinding
from agentrewind._run.live import LiveRun
from agentrewind._run.rewinding import Request
from agentrewind._store.objects import Ref
from agentrewind._turn import steps
from agentrewind._turn.context import Change, Context, Message
from agentrewind._turn.resuming import SETTLED

type CanRestore = Callable[[Context], object]
"""Raises if the harness could not go back to this context."""


def saved_context(run: LiveRun, ref: Ref | None) -> Context:
    if ref is None:
        raise RewindError("That checkpoint was taken before the agent started, so it has no conversation.")
    return Context.from_json(run.history.read(ref))


def holds(transcript: Sequence[Message]) -> memory.Holds:
    notes = [message.text for message in transcript if message.role == "note"]
    return lambda text: any(text in note for note in notes)


def apply(run: LiveRun, request: Request, context: Context, can_restore: CanRestore | None) -> None:
    """Moves the environment. `follow` then moves the context."""
    history = run.history
    target = saved_context(run, history.checkpoint(request.target).context)
    if can_restore:
        can_restore(target)
    request.context = context.to_json()
    request.run_notes |= SETTLED | {"said": None}
    if request.kind == "model":
        abandoned = history.abandoned_by(request.target)
        known = {id for id, _ in steps.said(history.lineage(request.target))}
        later = dict([*steps.said(abandoned), *request.notes.get("said", ())])
        said = [[id, text] for id, text in later.items() if id not in known]
        request.facts |= {"said": [text for _, text in said], "check": _failed_check(run, request)}
        request.run_notes["said"] = said or None
        request.leave_environment = "environment" in run.config.ablate
    rewinding.rewind(run, request)


def follow(run: LiveRun, note: dict[str, Any], context: Context, can_restore: CanRestore | None) -> Change:
    history = run.history
    target = saved_context(run, history.checkpoints[note["checkpoint"]].context)
    if can_restore:
        can_restore(target)
    if "move" not in note:
        return Change(target, carried=new_input(context, target))

    move = history.moves[note["move"]]
    ablated = run.config.ablate if move.kind == "model" else []
    joined = context if "context" in ablated else target
    text = None if "memory" in ablated else memory.render(history, move, holds(joined.transcript))
    # What a live rewind saved includes the message that was just typed, so look one checkpoint earlier.
    origin = history.checkpoints[note["origin"]]
    if move.kind != "model" and "anchor" in origin.notes and origin.parent is not None:
        origin = history.checkpoints[origin.parent]
    carried = new_input(context, saved_context(run, origin.context)) if origin.context else []
    event = {"type": "agentrewind.rewind", "run": run.name, "checkpoint": move.target, "saved": move.saved}
    event |= {"by": move.facts.get("by", move.kind), "lesson": move.lesson, "memory": text}
    return Change(None if joined is context else target, text, carried, event)


def new_input(present: Context, seen: Context) -> list[str]:
    """The user messages at the end of the context that no model has been shown yet."""
    known, ids = {message.id for message in seen.transcript}, []
    for message in reversed(present.transcript):
        if message.role != "user" or message.id in known:
            break
        ids.append(message.id)
    return ids[::-1]


def _failed_check(run: LiveRun, request: Request) -> str | None:
    recorded = [*(each.notes for each in run.history.abandoned_by(request.target)), request.notes]
    checks: dict[str, Any] = next((notes["checks"] for notes in reversed(recorded) if "checks" in notes), {})
    return f"`{checks['failed']}`: {checks['detail']}" if checks.get("failed") else None
