"""One `run()` of a conversation. Its methods block, so under `arun` they are called in a thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from openhands.sdk.conversation.state import ConversationExecutionStatus as Status
from openhands.sdk.event import ActionEvent

from agentrewind.adapter import Change, Context, Recovery, ToolCall
from agentrewind_openhands._branch import Branch
from agentrewind_openhands._command import USAGE, Command
from agentrewind_openhands._tools import LIST, REWIND, SHELL
from agentrewind_openhands._transcript import call_of


class Turn:
    def __init__(self, name: str, recovery: Recovery, branch: Branch, status_before: Status | None) -> None:
        self.recovery = recovery
        self.branch = branch
        self._name = name
        self._status_before = status_before
        self._begun = False
        self._blocked = False
        """Whether a hook has refused the user's message, so that the SDK ends the turn with no model call."""
        self._ended = False
        """Whether the run has had its verdict."""
        self._unsaved = True
        """Whether the agent or the user has done something since the last checkpoint."""
        self._saved: Context | None = None
        self._running_tools = 0
        self._tools_changed = threading.Condition()

    def before_step(self) -> bool:
        """Whether the SDK should take its step."""
        branch, first = self.branch, not self._begun
        if first or branch.recent() is None:
            self._begin()
        self._ended, self._blocked = False, branch.is_blocked() and not branch.pending()
        went_back = self._carry_out(commands := branch.commands())
        if first:
            only_answered = commands and not went_back and not self._blocked
            if only_answered and (branch.pending() or branch.messages()[-1].role != "user"):
                self._stay_as_before()
                return False
            branch.report(self._name, None)
        if went_back:
            return False
        if self._blocked or (branch.pending() and not self.recovery.rewind_asked):
            return True
        # A rewind is a step of its own, or `arun` would take a carried message for one that came during the step.
        if self._settle():
            return False
        branch.mark_seen()
        return True

    def after_step(self, finished: bool) -> None:
        """If the agent has `finished`, the conversation's status still says that it is running."""
        branch, recovery = self.branch, self.recovery
        if self._blocked and finished:
            branch.set_status(Status.FINISHED)
        if self._blocked or branch.recent() is None:
            return
        if finished and branch.was_paused():
            # The SDK has overwritten the pause, which matters if the run now goes on.
            branch.set_status(Status.PAUSED)
        if pending := branch.pending():
            # Either they await confirmation, or the SDK dropped them because they followed `finish`.
            if not finished or any(event.tool_name == REWIND for event in pending):
                return
            branch.reject_pending("It came after `finish`.")
        if self._carry_out(branch.commands()):
            return
        if recovery.rewind_asked:
            self._settle()
        elif finished:
            self._submit(by_model=True)

    @contextmanager
    def tool_running(self, event: ActionEvent) -> Iterator[None]:
        with self._tools_changed:
            self._running_tools += 1
        try:
            self.recovery.acting(call_of(event))
            yield
        finally:
            with self._tools_changed:
                self._running_tools -= 1
                self._tools_changed.notify_all()

    def answer(self, event: ActionEvent) -> tuple[str, bool]:
        if event.tool_name == SHELL:
            return self.recovery.answer_shell(call_of(event))
        return self.recovery.answer(call_of(event), [call_of(each) for each in self.branch.pending()])

    def close(self, status: Status | None) -> None:
        """`status` is how the SDK's loop ended, unless it raised."""
        cut = True
        try:
            # A cancelled `arun` leaves its tools' threads behind.
            with self._tools_changed:
                self._tools_changed.wait_for(lambda: not self._running_tools)
            cut = bool(self.branch.pending())
            if cut or self._ended or not self._begun or self.branch.recent() is None:
                return
            if status in (Status.ERROR, Status.STUCK):
                self._submit(by_model=False)
            elif status == Status.PAUSED and not self._carry_out(self.branch.commands()):
                self._settle()
        finally:
            self.recovery.close(cut=cut)

    def _begin(self) -> None:
        self.branch.forget_reading()
        if moved_to := self.recovery.begin_on(self.branch.messages()):
            self.branch.match(moved_to)
        self._begun = self._unsaved = True

    def _stay_as_before(self) -> None:
        """Ends a turn in which a person only asked something."""
        self._ended, verdict = True, self.branch.verdict()
        self.branch.report(self._name, verdict)
        if self.branch.pending():
            self.branch.set_status(Status.WAITING_FOR_CONFIRMATION)
        elif self._status_before in (Status.PAUSED, Status.ERROR):
            self.branch.set_status(Status.PAUSED)
        else:
            self.branch.set_status(Status.STUCK if verdict in ("failed", "stopped") else Status.FINISHED)

    def _context(self) -> Context:
        self._unsaved |= self.branch.has_news()
        return self.branch.context()

    def _settle(self, answering: Command | None = None) -> bool:
        """The step boundary. Returns whether the conversation went back."""
        branch, recovery, went_back = self.branch, self.recovery, False
        context = self._context()
        if self._unsaved or recovery.rewind_asked:
            while change := recovery.step(context, branch.can_restore):
                branch.apply(change, answering)
                context, answering, went_back = branch.context(), None, went_back or bool(change.restore)
            self._unsaved = False
        elif context != self._saved:
            # The last step only condensed the context, or nudged the model.
            recovery.amend(context)
        if reminder := recovery.reminder(context.transcript):
            branch.apply(Change(message=reminder))
            recovery.amend(context := branch.context())
        self._saved = context
        return went_back

    def _carry_out(self, commands: list[Command]) -> bool:
        """Returns whether the conversation went back."""
        went_back = bool(commands) and self.recovery.rewind_due and self._settle()
        for command in commands:
            if reply := self._attempt(command):
                self.branch.reply(command, reply)
            else:
                went_back = self._settle(answering=command)
        return went_back

    def _attempt(self, command: Command) -> str | None:
        """Moves the environment, or else returns what to tell the person."""
        if self.branch.is_blocked(command):
            return "Nothing was rewound. A hook blocked the command."
        if not command.arguments:
            listing, _ = self.recovery.answer(ToolCall(command.event.id, LIST, {}))
            return f"{listing}\n\n{USAGE}"
        if not (request := command.request()):
            return f"Nothing was rewound. {USAGE}"
        refusal = self.recovery.rewind(*request, self._context(), self.branch.can_restore)
        return refusal and f"Nothing was rewound. {refusal}"

    def _submit(self, *, by_model: bool) -> None:
        verdict = self.recovery.submit(self._context(), by_model=by_model)
        if verdict.message:
            self.branch.apply(Change(message=verdict.message))
        if verdict.status == "continue":
            return
        self._ended = True
        self.branch.report(verdict.run, verdict.status)
        if by_model:
            self.branch.set_status(Status.STUCK if verdict.status == "failed" else Status.FINISHED)
