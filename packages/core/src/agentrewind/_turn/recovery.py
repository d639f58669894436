"""One turn of an agent, as an adapter drives it. docs/adapters.md gives the order of the calls."""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentrewind._environment.processes.shell import Shell
from agentrewind._errors import HalfRestored, RewindError, WorkspaceTooLarge
from agentrewind._plugins import emit
from agentrewind._run import memory, queue, rewinding, running
from agentrewind._run.live import LiveRun
from agentrewind._run.rewinding import Request
from agentrewind._sandbox.guest.command import Finished
from agentrewind._sandbox.workspace import PathName, Workspace
from agentrewind._store import records
from agentrewind._turn import effects, ending, listing, requests, resuming, rewinds, steps
from agentrewind._turn.context import Change, Context, Message, ToolCall
from agentrewind._turn.ending import Verdict
from agentrewind._turn.notices import Notices
from agentrewind._turn.resuming import SETTLED
from agentrewind._turn.rewinds import CanRestore
from agentrewind._turn.tolerance import tolerated
from agentrewind._turn.tools import LIST, REWIND

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource


class Recovery:
    """Live from construction until `close`. Safe to call from the threads of parallel tools."""

    def __init__(
        self,
        name: str,
        workspace: Workspace,
        *,
        harness: str,
        store: PathName | None = None,
        config: "ConfigSource | None" = None,
        protected: Iterable[PathName] = (),
        details: Mapping[str, Any] | None = None,
        withheld: Collection[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._run = LiveRun(name, workspace, store, config, harness, protected, withheld=withheld, variables=variables)
        self._lock = threading.RLock()
        self._new_conversation = False
        self._reloading = False
        self._amending = False
        self._handled: list[Any] = []
        """Notes that were acted on, in case the store could not be told."""
        self._known: tuple[int | None, set[str]] = (None, set())
        self._notices = Notices(self._run)
        try:
            self._crashed = "live" in self._notes
            self._apply_queued()
            running.start_services(self._run)
            with tolerated(self._run, "The store could not be written"):
                self._run.note(live=True, status=None, details=details, own_details=True)
        except BaseException:
            self._run.close()
            raise

    @property
    def token(self) -> str | None:
        """Names the last checkpoint. Keep it in the harness's state, and hand it to `begin` next turn."""
        step = None if self._new_conversation else self._notes.get("step")
        return None if step is None else f"{self._run.history.run.id}:{step}"

    @property
    def rewind_due(self) -> bool:
        """Whether the next `step` will replace the context. Tools that have not started need not run."""
        with self._lock:
            return self._due("follow") is not None

    @property
    def rewind_asked(self) -> bool:
        """Whether the next `step` has a rewind to apply, the model's or a person's."""
        with self._lock:
            waiting = not self._new_conversation and queue.waiting(self._run)
            return bool(self._due("request") or self._due("follow") or waiting)

    @property
    def marked(self) -> str | None:
        """The last `mark` that the environment passed through."""
        return self._notes.get("mark")

    def begin(self, token: str | None, transcript: Sequence[Message], *, travelling: bool = False) -> None:
        """Say where the harness's context stands. `travelling` means that its user picked that point."""
        with self._lock:
            run_id, _, number = (token or "").partition(":")
            ours = run_id == self._run.history.run.id and int(number) < len(self._run.history.checkpoints)
            at = resuming.position(
                self._run, int(number) if ours else None, transcript, travelling and (ours or not token)
            )
            if at is None:
                self._new_conversation = True
            else:
                resuming.realign(self._run, at, transcript, travelling=travelling, crashed=self._crashed)

    def begin_from_store(self) -> None:
        """For a harness that has no context of its own. The first `step` hands over the saved one."""
        with self._lock:
            if "step" not in self._notes:
                raise RewindError(f"The run {self._run.name} has no conversation to resume.")
            if "follow" not in self._notes:
                if self._notes.get("acted"):
                    resuming.align(self._run, self._notes["step"])
                self._reloading = True

    def begin_at(self, mark: str | None, *, travelling: bool = False) -> bool:
        """Like `begin`, for a harness that uses `mark`. Returns whether the step there must run again in full."""
        with self._lock:
            if mark is None:
                self._new_conversation = True
                return False
            with self._run.working():
                place = records.load_mark(self._run.store.db, self._run.history.run.id, mark)
            moved = mark != self._notes.get("mark")
            if place is None or place.checkpoint is None or ("follow" in self._notes and not moved):
                return False
            if (travelling and (moved or "acted" in self._notes)) or "cut" in self._notes or self._crashed:
                resuming.align(self._run, place.checkpoint, place, mark=mark)
                return True
            return False

    def begin_on(self, branch: Sequence[Message]) -> Context | None:
        """Like `begin`, for a harness whose messages form a tree. If the environment moved, returns where to."""
        with self._lock:
            run, crashed, self._crashed = self._run, self._crashed, False
            with run.working():
                at, moves = resuming.position_in_tree(run, branch), len(run.history.moves)
            self._new_conversation = at is None
            if at is not None:
                resuming.realign(run, at, branch, travelling=not crashed, crashed=crashed)
            return rewinds.saved_context(run, run.cursor.context) if len(run.history.moves) > moves else None

    def step(self, context: Context, can_restore: CanRestore | None = None) -> Change | None:
        """Call before each model call, when no tool is running. Apply each change and call again, until None."""
        with self._lock:
            run = self._run
            rewinding.complete_interrupted(run)
            if self._amending:
                self._amending = False
                self.amend(context)
                return None
            if self._reloading:
                self._reloading = False
                saved = rewinds.saved_context(run, run.cursor.context)
                return Change(saved, carried=rewinds.new_input(context, saved))
            if change := self._rewind(context, can_restore):
                return change
            if not (self._checkpoint(context) and run.config.on_stall != "off" and (stall := self._notices.find())):
                return None
            notice = self._notices.answer(stall, context, can_restore)
            self._amending = notice is not None
            return notice or self._follow(context, can_restore)

    def rewind(
        self, checkpoint: int, lesson: str | None, context: Context, can_restore: CanRestore | None = None
    ) -> str | None:
        """A person's rewind, asked for inside the harness. Returns why not, or else `step` gives the change."""
        with self._lock:
            run = self._run
            if self._new_conversation or checkpoint not in run.history.conversation():
                return f"This conversation has no checkpoint {checkpoint}."
            try:
                request = Request("direct", checkpoint, lesson, notes=self._step_notes(context))
                rewinds.apply(run, request, context, can_restore)
            except HalfRestored:
                raise
            except RewindError as error:
                return str(error)
            return None

    def amend(self, context: Context) -> None:
        """Replace the context of the checkpoint just taken, if the harness changed it before the model call."""
        with self._lock, tolerated(self._run, "The checkpoint could not be updated"), self._run.working():
            run = self._run
            head = None if self._new_conversation else run.cursor.head
            if head is not None and head == self._notes.get("step") and "acted" not in self._notes:
                saved = run.put_context(context.to_json())
                record = steps.reworded(run.history.checkpoints[head], context.transcript)
                run.commit(replace(run.cursor, context=saved), replace(record, context=saved))
                self._known = (head, {message.id for message in context.transcript})

    def mark(self, key: str) -> None:
        """Remember the environment at a step of the harness, so that `begin_at` can bring it back."""
        with self._lock, tolerated(self._run, "The files could not be saved at this step"):
            if "follow" not in self._notes:
                self._run.mark(key, mark=key, cut=None)

    def reminder(self, transcript: Sequence[Message]) -> str | None:
        """What a request lacks of earlier memories, as it does after the harness has summarized it."""
        with self._lock:
            if self._new_conversation or "memory" in self._run.config.ablate:
                return None
            return memory.reminder(self._run.history, rewinds.holds(transcript))

    def acting(self, call: ToolCall | None = None) -> None:
        """Call before a tool runs, or before anything else that may change the environment."""
        with self._lock:
            run = self._run
            if not run.cursor.acting:
                with tolerated(self._run, "Other people's changes could not be saved before this step"):
                    run.set_acting(True, acted=True, cut=True)
            if call:
                with tolerated(self._run, "An outside effect could not be recorded"), run.working():
                    if effect := effects.draft(run, call):
                        run.commit(run.cursor, effect, durable=True)
                        emit("effect", run.name, effect=effect.name, call=effect.summary)

    def shell(self, command: str, timeout: float, stop: threading.Event | None = None) -> Finished:
        """Run a command in the run's own persistent bash, which lacks the `withheld` variables."""
        self._enlist()
        return self._run.activity.own_shell.execute(command, timeout, stop.is_set if stop else bool)

    def answer_shell(self, call: ToolCall, stop: threading.Event | None = None) -> tuple[str, bool]:
        """Run the tool from `tool_schemas(shell=True)`. Returns its text and whether it failed."""
        try:
            seconds = requests.seconds(call.arguments.get("timeout"))
            exit_code, output = self.shell(call.arguments.get("command"), seconds, stop)  # type: ignore[arg-type]
        except RewindError as error:
            return str(error), True
        if exit_code == 0:
            return output or "(no output)", False
        ending = f"Stopped after {seconds} s." if exit_code is None else f"Exit code {exit_code}."
        return f"{output.rstrip()}\n{ending}".lstrip(), True

    def attach_shell(self, shell: Shell, secrets: Mapping[str, str] | None = None) -> None:
        """Name a bash that has lasted since an earlier turn, so that a rewind can restart it before any command."""
        self._run.activity.shell.attach(shell, secrets or {})

    def adopt_shell(self, shell: Shell) -> None:
        """Name a bash that the harness has set up and cannot set up again. Its replacements get the same."""
        self._enlist()
        self._run.activity.shell.adopt_prepared(shell)

    def before_shell(self, shell: Shell, secrets: Mapping[str, str] | None = None) -> None:
        """Call before each command in the harness's own bash. `secrets` are variables that it sets along the way."""
        self._enlist()
        self._run.activity.shell.before(shell, secrets or {})

    def after_shell(self) -> None:
        """Call once for each `before_shell`, however the command ended."""
        with tolerated(self._run, "The shell's state could not be saved"):
            self._run.activity.shell.after()

    def tracked(self, command: str) -> str:
        """For a harness that starts a shell for each command: the same, but what it starts is the run's."""
        self._enlist()
        return self._run.activity.processes.marking() + command

    def idle(self) -> None:
        """Call when nothing of the run's is running, if that is not at a `step` or a `mark`."""
        with self._lock, tolerated(self._run, "The files could not be saved"):
            if self._run.cursor.acting:
                self._run.set_acting(False)

    def answer(self, call: ToolCall, siblings: Sequence[ToolCall] = ()) -> tuple[str, bool]:
        """Run one of the two tools. Returns its text and whether it failed. `siblings` is the whole batch."""
        with self._lock:
            try:
                if "tools" in self._run.config.ablate:
                    raise RewindError("There is no such tool.")
                if self._new_conversation or self._run.cursor.head is None:
                    raise RewindError("No checkpoint has been saved yet.")
                if call.tool == LIST:
                    before = call.arguments.get("before")
                    number = None if before is None else requests.number(before, "before")
                    return listing.render(self._run.history, requests.rewinds_left(self._run), number), False
                pending = self._due("request")
                if sum(each.tool == REWIND for each in siblings) > 1 or (pending and pending["call"] != call.id):
                    raise RewindError("You asked for more than one rewind at once. Choose one, and ask for it alone.")
                request = requests.validate(self._run, call.arguments) | {"call": call.id}
                self._run.note(request=request)
                self._handled.clear()
            except RewindError as error:
                return f"Refused, and nothing has changed. {error}", True
            return (f"Accepted. The rewind to checkpoint {request['checkpoint']} happens when this step ends.", False)

    def submit(self, context: Context, *, by_model: bool = True) -> Verdict:
        """Call when the agent ends. Unless `by_model`, the harness stopped it, as at a call limit."""
        with self._lock:
            run = self._run
            if by_model and self.rewind_asked:
                return Verdict(run.name, "continue")
            verdict = Verdict(run.name, "finished" if by_model else "stopped")
            if by_model and run.config.checks:
                self._enlist()
                if (verdict := ending.judge(run)).status == "continue":
                    return verdict
                # A person may have asked while the checks ran.
                if self.rewind_asked:
                    return Verdict(run.name, "continue")
            self._save_ending(context)
            verdict = ending.with_best(run, verdict)
            with tolerated(self._run, "The store could not be written"):
                run.note(status=verdict.status, streak=None, task=len(run.history.checkpoints))
            emit("end", run.name, status=verdict.status, message=verdict.message)
            return verdict

    def close(self, *, cut: bool = False) -> None:
        """End the turn. `cut` says that a tool was stopped, or raised, before it gave its result."""
        with self._lock:
            if self._run.closed:
                return
            try:
                running.wind_down(self._run)
                with tolerated(self._run, "The end of the turn could not be saved"):
                    if not self._run.cursor.restoring:
                        self.idle()
                        self._run.note(live=None, cut=(cut and self._notes.get("cut")) or None)
                        self._apply_queued()
            finally:
                self._run.close()

    @property
    def _notes(self) -> dict[str, Any]:
        return self._run.cursor.notes

    def _due(self, key: str) -> dict[str, Any] | None:
        note: dict[str, Any] | None = self._notes.get(key)
        return None if self._new_conversation or note in self._handled else note

    def _enlist(self) -> None:
        with self._lock:
            if self._run.closed:
                raise RewindError(f"The turn of the run {self._run.name} has ended, so nothing more can run in it.")
            self.acting()
            with tolerated(self._run, "The store could not be written"):
                running.enlist(self._run)

    def _apply_queued(self) -> None:
        rewinding.complete_interrupted(self._run)
        while request := queue.take(self._run):
            with tolerated(self._run, "The rewind that was queued failed"):
                rewinding.rewind(self._run, request)

    def _rewind(self, context: Context, can_restore: CanRestore | None) -> Change | None:
        run = self._run
        if not self._new_conversation and not self._due("follow"):
            with tolerated(self._run, "The rewind that was queued failed"):
                if request := queue.take(run):
                    request.notes = self._step_notes(context)
                    rewinds.apply(run, request, context, can_restore)
        if not self._due("follow") and (asked := self._due("request")):
            self._handled.append(asked)
            request = Request("model", asked["checkpoint"], asked["lesson"], asked["keep"])
            try:
                request.notes = self._step_notes(context)
                rewinds.apply(run, request, context, can_restore)
            except KeyboardInterrupt:
                # A harness may go on after Ctrl-C, and its model has been told that the rewind will happen.
                self._handled.remove(asked)
                run.interrupted()
                raise
            except HalfRestored:
                raise
            except RewindError as error:
                emit("warning", run.name, message=f"The rewind failed. {error}")
                return Change(message=f"[AgentRewind] The rewind failed, so you are where you were. {error}")
        return self._follow(context, can_restore)

    def _follow(self, context: Context, can_restore: CanRestore | None) -> Change | None:
        if not (note := self._due("follow")):
            return None
        change = rewinds.follow(self._run, note, context, can_restore)
        self._handled.append(note)
        self._known = (self._run.cursor.head, {each.id for each in (change.restore or context).transcript})
        return change

    def _step_notes(self, context: Context) -> dict[str, Any]:
        run, transcript = self._run, context.transcript
        head = None if self._new_conversation else run.cursor.head
        if self._known[0] != head:
            ref = None if head is None else run.history.checkpoints[head].context
            self._known = (head, {each.id for each in rewinds.saved_context(run, ref).transcript} if ref else set())
        notes = steps.summarize([message for message in transcript if message.id not in self._known[1]])
        notes["anchor"] = transcript[-1].id if transcript else None
        if head is not None:
            notes["after"] = self._notes.get("step")
            if carried := self._notes.get("said"):
                notes["said"] = [*carried, *notes.get("said", ())]
            if "checked" in self._notes:
                notes["checks"] = self._notes["checked"]
            if "move" in self._notes.get("follow", {}):
                notes["rewound"] = self._notes["follow"]["move"]
        return notes

    def _checkpoint(self, context: Context) -> bool:
        run, first = self._run, self._new_conversation
        try:
            with run.working():
                run_notes = SETTLED | {"step": len(run.history.checkpoints), "follow": None, "said": None}
                if first:
                    run_notes |= {"streak": None, "task": None}
                notes = self._step_notes(context)
            record = run.checkpoint("step", context.to_json(), notes=notes, run_notes=run_notes, first=first)
        except RewindError as error:
            if first and isinstance(error, WorkspaceTooLarge):
                raise
            emit("warning", run.name, message=f"No checkpoint was saved for this step. {error}")
            return False
        self._new_conversation = False
        self._known = (record.id, {message.id for message in context.transcript})
        return True

    def _save_ending(self, context: Context) -> None:
        run = self._run
        if self._due("follow"):
            return
        if self._new_conversation or self._notes.keys() & {"acted", "checked"}:
            self._checkpoint(context)
            return
        with tolerated(self._run, "The end of the turn could not be saved"), run.working():
            run.commit(replace(run.cursor, context=run.put_context(context.to_json())))
