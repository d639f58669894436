"""A rewind: save the present, check, write down the intent, restore, and say what happened."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from agentrewind._environment.files import changes
from agentrewind._environment.files.files import Files
from agentrewind._environment.files.goal import Goal
from agentrewind._environment.files.tree import PathChange
from agentrewind._errors import DamagedStore, HalfRestored, RewindError
from agentrewind._hooks import Effect
from agentrewind._plugins import emit, manager
from agentrewind._run import running
from agentrewind._run.environment import Restoration, RolledBack, readers_files
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.memory import require_lesson
from agentrewind._store import blobs
from agentrewind._store.objects import Ref
from agentrewind._store.records import CheckpointRecord, Cursor, MarkRecord, MoveKind, MoveRecord, Span
from agentrewind._text import clip, shown

_PATHS_LISTED = 30
_SECONDS_BEFORE_LOOKING_AGAIN = 0.5


@dataclass
class Request:
    kind: MoveKind
    target: int
    lesson: str | None = None
    keep: Sequence[str] = ()
    mark: MarkRecord | None = None
    """A point after `target` to restore instead."""
    context: Any = None
    """The present context, if it is newer than the last one saved."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For the checkpoint of the present."""
    run_notes: dict[str, Any] = field(default_factory=dict)
    """To set once the rewind is complete."""
    facts: dict[str, Any] = field(default_factory=dict)
    leave_environment: bool = False


@dataclass
class Preview:
    changes: list[PathChange]
    facts: dict[str, Any]


@dataclass
class _Prepared:
    cursor: Cursor
    saved: CheckpointRecord
    goal: Goal
    parts: Ref | None
    foreign: list[Span]
    restoration: Restoration


def rewind(run: LiveRun, request: Request) -> MoveRecord:
    try:
        complete_interrupted(run)
    except HalfRestored:
        # The way back may be open when the way on is not.
        if request.kind != "undo":
            raise
    move = None
    try:
        with run.working():
            move, crossed = _move(run, request)
    finally:
        running.resume(run, move)
    if request.kind in ("model", "direct"):
        _undo_effects(run, crossed)
    emit("rewind", run.name, by=move.kind, checkpoint=move.target, saved=move.saved, lesson=move.lesson)
    return move


def _move(run: LiveRun, request: Request) -> tuple[MoveRecord, list[int]]:
    """Also gives the effects that it crossed."""
    with _refused_if_damaged(request):
        prepared = run.despite_damage(lambda: _prepare(run, request))
        stopped = {} if request.leave_environment else run.environment.pause(prepared.parts)
        # A process may have written between the saving of the present and its end.
        if stopped and run.look(covering=prepared.saved.files)[1] != prepared.saved.files:
            prepared = run.despite_damage(lambda: _prepare(run, request, full=False))
    unfinished = run.cursor.restoring
    facts = (
        request.facts | _describe(run.environment.files, prepared.goal, prepared.restoration).facts | _listed(stopped)
    )
    crossed = [effect.id for effect in run.history.effects_crossed(request.target)]
    move = MoveRecord(
        len(run.history.moves), time.time(), request.kind, prepared.saved.id, request.target, request.lesson, facts
    )
    intent = {
        "move": vars(move),
        "files": prepared.goal.snapshot.save(run.store.objects),
        "parts": prepared.parts,
        "foreign": [*(request.mark.foreign if request.mark else ()), *prepared.foreign],
        "notes": request.run_notes,
    }
    run.commit(replace(prepared.cursor, restoring=intent), prepared.saved, durable=True)
    _restore(run, prepared.restoration, otherwise=unfinished)
    return move, crossed


def undo_request(history: History) -> Request:
    if intent := history.run.cursor.restoring:
        return Request("undo", intent["move"]["saved"])
    if not history.moves or history.moves[-1].facts.get("by") == "fork":
        raise RewindError(f"The run {history.run.name} has no rewind to undo.")
    return Request("undo", history.moves[-1].saved)


def preview(history: History, request: Request) -> Preview:
    """What a direct rewind would do to the files, or why it would be refused. Needs no lock and saves nothing."""
    require_lesson(request.lesson)
    target, keep = history.checkpoint(request.target).files, history.keep(request.keep)
    with history.store.using(), _refused_if_damaged(request), readers_files(history) as files:
        present = files.capture(covering=target)
        goal = files.goal(present, target, keep, ())
        plans = files.plan(present, goal.snapshot)
        files.check(plans)
        return _describe(files, goal, Restoration(plans, [], []))


def complete_interrupted(run: LiveRun) -> None:
    """Finish a restore that a crash cut short. What is there now may hold new work, so it is saved first."""
    with run.working():
        if not (intent := run.cursor.restoring):
            return
        try:
            run.environment.pause(intent["parts"])
            saved, restoration = run.despite_damage(lambda: _prepare_to_complete(run, intent))
        except RewindError as error:
            raise _half_restored(run, error) from error
        _restore(run, restoration, otherwise=intent)
    running.resume(run, None)
    message = f"Completed an interrupted rewind to checkpoint {intent['move']['target']}."
    emit("warning", run.name, message=f"{message} What was there is checkpoint {saved.id}.")


def _prepare_to_complete(run: LiveRun, intent: dict[str, Any]) -> tuple[CheckpointRecord, Restoration]:
    files = run.look(full=True, covering=intent["files"])[1]
    run.environment.files.trees.forget()
    cursor, saved = run.draft(replace(run.cursor, files=files), files, "partial", None, {})
    last = run.history.checkpoints[-1]
    if (last.kind, last.files, last.parts) == (saved.kind, saved.files, saved.parts):
        # An earlier try saved just this.
        cursor, saved = replace(run.cursor, files=files), last
    run.commit(cursor, saved, durable=True)
    goal = run.environment.files.load(intent["files"])
    restoration = run.environment.check(files, saved.parts, goal, intent["parts"])
    # The check may have mended the copy of a file that is about to go.
    run.commit(cursor, saved, durable=True)
    return saved, restoration


@contextmanager
def _refused_if_damaged(request: Request) -> Iterator[None]:
    try:
        yield
    except DamagedStore as error:
        if isinstance(error.__cause__, DamagedStore):
            raise
        raise DamagedStore(
            f"Checkpoint {request.target} is damaged: {error}. Nothing was changed. "
            "`agentrewind verify` lists the checkpoints that this affects."
        ) from error


def _prepare(run: LiveRun, request: Request, *, full: bool = True) -> _Prepared:
    place = request.mark or run.history.checkpoint(request.target)
    require_lesson(request.lesson)
    keep = run.history.keep(request.keep)
    environment = run.environment
    cursor, files = run.look(full=full, covering=place.files)
    for tries_left in reversed(range(3)):
        started = time.monotonic()
        # Committed now, so that a refusal does not waste the reading.
        run.commit(cursor)
        # What a later undo needs must be whole on disk, and not just remembered from the look.
        environment.files.trees.forget()
        foreign = _foreign_since(run, request) if request.kind in ("model", "align", "best") else []
        if request.context is not None:
            cursor = replace(cursor, context=run.put_context(request.context))
        after, saved = run.draft(replace(cursor, acting=False), files, "present", None, request.notes)
        if request.leave_environment:
            goal, parts = Goal(environment.files.load(files)), saved.parts
        else:
            goal, parts = environment.files.goal(files, place.files, keep, foreign), place.parts
        restoration = environment.check(files, saved.parts, goal.snapshot, parts)
        # The files must not move if the context cannot follow. An alignment follows the harness's own copy.
        if request.kind != "align":
            _read_through(run, run.history.checkpoint(request.target).context)
            _require_undoable(run, saved)
        if not tries_left or time.monotonic() - started < _SECONDS_BEFORE_LOOKING_AGAIN:
            break
        # Someone may have saved a file during a long check.
        cursor, latest = run.look(covering=place.files)
        if latest == files:
            break
        files = latest
    return _Prepared(after, saved, goal, parts, foreign, restoration)


def _read_through(run: LiveRun, context: Ref | None) -> None:
    if context:
        deque(blobs.read(run.store.objects, context), maxlen=0)


def _require_undoable(run: LiveRun, saved: CheckpointRecord) -> None:
    """The present context shares its chunks with earlier ones, which may have been damaged since."""
    try:
        _read_through(run, saved.context)
    except DamagedStore as error:
        raise DamagedStore(
            f"The saved copy of the present context is damaged: {error}. Nothing was changed, as the rewind "
            "could not be undone. Take a checkpoint or resume the run, which saves the context again."
        ) from error


def _foreign_since(run: LiveRun, request: Request) -> list[Span]:
    spans = [span for each in run.history.abandoned_by(request.target) for span in each.foreign]
    held = request.mark.foreign if request.mark else []
    return [span for span in (*spans, *run.cursor.foreign) if span not in held]


def _describe(files: Files, goal: Goal, restoration: Restoration) -> Preview:
    plan = restoration.plans[0]
    visible = list(changes.visible(files.trees, plan.changes))
    lists = {
        "reverted": files.names(change.path for change in visible),
        "kept": files.names(goal.kept),
        "unmatched": [shown(item) for item in goal.unmatched],
        "foreign": files.names(goal.foreign),
        "left": [f"{files.label(path)} ({reason})" for path, reason in sorted(plan.left.items())],
        "parts": [part.name for part, _, _ in restoration.parts],
        "notes": goal.notes + restoration.notes,
    }
    return Preview(visible, _listed(lists))


def _listed(lists: dict[str, list[str]]) -> dict[str, Any]:
    return {key: {"first": names[:_PATHS_LISTED], "count": len(names)} for key, names in lists.items() if names}


def _restore(run: LiveRun, restoration: Restoration, *, otherwise: dict[str, Any] | None) -> None:
    """`otherwise` is the unfinished restore that stands if this one rolls back."""
    intent = run.cursor.restoring
    assert intent is not None
    move = MoveRecord(**intent["move"])

    def give_up() -> None:
        run.commit(replace(run.cursor, restoring=otherwise), durable=True)

    try:
        run.environment.restore(restoration, give_up)
        cursor = replace(
            run.cursor,
            head=move.target,
            files=run.environment.capture_files(covering=intent["files"], after=restoration.plans),
            acting=False,
            foreign=intent["foreign"],
            context=run.history.checkpoints[move.target].context,
            restoring=None,
        )
        run.commit(run.noted(cursor, {"follow": _follow(run, move)} | intent["notes"]), move)
    except Exception as error:
        if not isinstance(error, RolledBack):
            raise _half_restored(run, error) from error
        if otherwise:
            raise _half_restored(run, error.__cause__ or error) from error
        raise


def _follow(run: LiveRun, move: MoveRecord) -> dict[str, Any] | None:
    """The note that tells a harness, whenever it next runs, that its context must go where the files went."""
    origin = run.cursor.notes.get("follow", {}).get("origin", move.saved)
    if move.kind == "align" or move.target == origin or not run.history.run.settings["harness"]:
        return None
    return {"checkpoint": move.target, "move": move.id, "origin": origin}


def _half_restored(run: LiveRun, error: BaseException) -> HalfRestored:
    return HalfRestored(
        f"A rewind of {run.name} is unfinished, so the run cannot go on. {str(error).rstrip('.')}. "
        f"Remove the cause, and `agentrewind checkpoint {run.name}` or the next resume completes it. "
        f"`agentrewind undo {run.name}` goes back instead."
    )


def _undo_effects(run: LiveRun, numbers: list[int]) -> None:
    # Those from before a fork are the original's.
    inherited = run.history.run.settings.get("inherited_effects", 0)
    for number in (number for number in reversed(numbers) if number >= inherited):
        record = run.history.effects[number]
        effect = Effect(record.name, record.tool, run.history.read(record.arguments))
        try:
            if not manager().hook.agentrewind_undo_effect(effect=effect):
                continue
            record = replace(record, undone=True, failure=None)
        except Exception as error:
            record = replace(record, failure=clip(str(error) or type(error).__name__, 200))
            emit("warning", run.name, message=f"Could not undo `{record.summary}`: {record.failure}")
        try:
            run.commit(run.cursor, record)
        except RewindError as error:
            emit("warning", run.name, message=str(error))
