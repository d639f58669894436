"""Brings the environment and a harness's context back in line at the start of a turn."""

from collections.abc import Sequence

from agentrewind._plugins import emit
from agentrewind._run import rewinding
from agentrewind._run.live import LiveRun
from agentrewind._run.rewinding import Request
from agentrewind._store.records import CheckpointRecord, MarkRecord
from agentrewind._turn.context import Context, Message

SETTLED = {"acted": None, "cut": None, "request": None, "checked": None}
"""The notes that describe a step in progress, cleared."""


def position(run: LiveRun, last: int | None, transcript: Sequence[Message], travelling: bool) -> int | None:
    """The checkpoint that a harness's state stands at. It learns a checkpoint's number one step late."""
    if last is None and not travelling:
        return None
    history, places = run.history, {message.id: place for place, message in enumerate(transcript)}

    def place(record: CheckpointRecord) -> int:
        return places.get(record.notes.get("anchor", ""), -1)

    start = -1 if last is None else place(history.checkpoints[last])
    later = [each for each in history.checkpoints if each.notes.get("after") == last and place(each) > start]
    if later:
        return max(reversed(later), key=place).id
    if last is None:
        return next((record.id for record in history.lineage(history.head)), None)
    if last != run.cursor.notes.get("step") and any(message.answers for message in transcript[start + 1 :]):
        return _after_pause(run, last)
    return last


def position_in_tree(run: LiveRun, branch: Sequence[Message]) -> int | None:
    """The last checkpoint on a branch of a harness whose messages form a tree, and never change their ids."""
    checkpoints, step = run.history.checkpoints, run.cursor.notes.get("step")
    places = {message.id: place for place, message in enumerate(branch)}

    def has(record: CheckpointRecord, message: Message) -> bool:
        saved = run.history.read(record.context)
        return bool(saved) and any(each.id == message.id for each in Context.from_json(saved).transcript)

    anchored = [
        (places[a], each.id == step, each.id) for each in checkpoints if (a := each.notes.get("anchor")) in places
    ]
    if not anchored:
        return next((each.id for each in checkpoints if each.parent is None and branch and has(each, branch[0])), None)
    place, _, last = max(anchored)
    results = [message for message in branch[place + 1 :] if message.answers]
    if last == step or not results:
        return last
    holders = (each.id for each in checkpoints if each.parent == last and has(each, results[-1]))
    return next(holders, _after_pause(run, last))


def _after_pause(run: LiveRun, last: int) -> int:
    """The turn paused after its tools, so their work was first saved when the files were moved away."""
    return next((each.id for each in run.history.checkpoints if each.parent == last and each.kind == "present"), last)


def realign(run: LiveRun, at: int, transcript: Sequence[Message], *, travelling: bool, crashed: bool) -> None:
    notes, history = run.cursor.notes, run.history
    step: int = notes.get("step", at)
    if "follow" in notes and not (travelling and at not in (step, notes["follow"].get("origin"))):
        return
    if at != step:
        if crashed and not travelling:
            # The harness had not yet written down its last steps.
            _bring_context(run, step, restore=bool(notes.get("acted")))
        elif history.checkpoints[at].kind != "present" or at != history.head:
            align(run, at)
        return
    if not notes.get("acted"):
        return

    ids = [message.id for message in transcript]
    anchor = history.checkpoints[at].notes.get("anchor")
    since = transcript[ids.index(anchor) + 1 :] if anchor in ids else transcript
    calls = {call.id for message in since for call in message.calls}
    answered = calls <= {message.answers for message in since}
    new_input = any(message.role == "user" for message in since)
    if not calls:
        if not any(message.role == "assistant" for message in since):
            align(run, at)
    elif notes.get("cut") and (new_input or not answered):
        # One call can simply run again. Of several, the harness would skip those that had finished.
        if len(calls) == 1 and not new_input:
            align(run, at)
        else:
            _bring_context(run, at, restore=True)


def align(run: LiveRun, checkpoint: int, place: MarkRecord | None = None, **notes: object) -> None:
    """Move the environment to where the harness's context already is."""
    run_notes = SETTLED | {"step": checkpoint, "said": None} | notes
    move = rewinding.rewind(run, Request("align", checkpoint, mark=place, run_notes=run_notes))
    if reverted := move.facts.get("reverted"):
        message = (
            f"Put back {reverted['count']} changed path(s) to match the conversation. "
            f"What was there is checkpoint {move.saved} of the run {run.name}."
        )
        emit("warning", run.name, message=message)


def _bring_context(run: LiveRun, checkpoint: int, *, restore: bool) -> None:
    follow = {"checkpoint": checkpoint}
    if restore:
        align(run, checkpoint, follow=follow)
    else:
        run.note(follow=follow)
