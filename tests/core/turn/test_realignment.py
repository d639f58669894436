"""What is done as a turn opens, for each kind of position. The decision is a pure function, so this is a table."""

import pytest

from agentrewind._store.records import CheckpointRecord, MarkRecord, StepSummary
from agentrewind._store.state import ContextDue, RunState, TurnState
from agentrewind._turn.realignment import Past, Realignment, reconcile
from agentrewind.adapter import Branch, FromStore, Latest, Mark, Message, Token, ToolCall


def calling(id, *calls):
    return Message(id, "assistant", "", [ToolCall(call, "shell", {}) for call in calls])


def result(call):
    return Message(f"result of {call}", "tool", "", answers=call)


def checkpoint(id, parent, last_message, kind="step"):
    summary = StepSummary(last_message, parent) if kind == "step" else StepSummary()
    return CheckpointRecord(id, parent, 0, kind, None, b"", None, b"", (), (), 0, {}, (), summary)


AT_0 = [Message("task", "user", "")]
AT_1 = [*AT_0, calling("first", "a"), result("a")]
AT_2 = [*AT_1, calling("second", "b"), result("b")]
ONE_CALL = [*AT_2, calling("third", "c")]
TWO_CALLS = [*AT_2, calling("third", "c", "d"), result("c")]
ANSWERED = [*ONE_CALL, result("c")]
REPLIED = [*AT_2, Message("reply", "assistant", "")]
NEW_INPUT = [*ANSWERED, Message("more", "user", "")]

CHECKPOINTS = [checkpoint(0, None, "task"), checkpoint(1, 0, "result of a"), checkpoint(2, 1, "result of b")]
MARKS = {"early": MarkRecord("early", 1, b"", None, ()), "last": MarkRecord("last", 2, b"", None, ())}
EARLY, LAST = MARKS.values()

NEW, STAY, CONTEXT = "new conversation", Realignment(), Realignment(None, context_follows=True)
CLEAN, CRASHED = False, True


def files(where):
    return Realignment(where)


def both(where):
    return Realignment(where, context_follows=True)


def token(number, messages, travelling=False):
    return Token(None if number is None else f"run:{number}", messages, travelling)


def decide(position, crashed, checkpoints=CHECKPOINTS, head=2, **turn):
    state = RunState(head=head, turn=TurnState(**{"step": 2, "mark": "last"} | turn))
    return reconcile(Past("run", state, checkpoints, MARKS.get, lambda *_: False), position, crashed=crashed)


TABLE = {
    "the latest": (Latest(), "saved", CLEAN, STAY),
    "the latest, with work that it has lost": (Latest(lacks_last_step=True), "tools ended", CLEAN, STAY),
    "the latest, after a crash": (Latest(), "tools running", CRASHED, STAY),
    "the latest, without the step that crashed": (Latest(lacks_last_step=True), "tools running", CRASHED, files(2)),
    "no token": (Token(), "saved", CLEAN, NEW),
    "another run's token": (Token("other:1", AT_1, travelling=True), "saved", CLEAN, NEW),
    "a token from a store that was replaced": (token(9, AT_2), "saved", CLEAN, NEW),
    "no mark": (Mark(None), "saved", CLEAN, NEW),
    "an unknown branch": (Branch([Message("other", "user", "")]), "saved", CLEAN, NEW),
    # The harness is where the run last saw it.
    "after a reply": (token(2, REPLIED), "saved", CLEAN, STAY),
    "a crash in the model call": (token(2, AT_2), "saved", CRASHED, STAY),
    "a token that is one step late": (token(1, AT_2), "saved", CLEAN, STAY),
    "paused before a tool": (token(2, ONE_CALL), "saved", CLEAN, STAY),
    "paused inside a tool": (token(2, ONE_CALL), "tools ended", CLEAN, STAY),
    "paused after the tools": (token(2, ANSWERED), "tools ended", CLEAN, STAY),
    "a tool raised, and will run again": (token(2, ONE_CALL), "tools running", CLEAN, files(2)),
    "a crash in a call that will run again": (token(2, ONE_CALL), "tools running", CRASHED, files(2)),
    "a crash among several calls": (token(2, TWO_CALLS), "tools running", CRASHED, both(2)),
    "a crash, and then new input": (token(2, NEW_INPUT), "tools running", CRASHED, both(2)),
    "a crash after all results were written": (token(2, ANSWERED), "tools running", CRASHED, STAY),
    "a crash before the calls were written": (token(2, AT_2), "tools running", CRASHED, files(2)),
    "the step was edited away": (token(2, AT_2), "tools ended", CLEAN, files(2)),
    "a crash in a tool that nobody declared": (token(2, ONE_CALL), "drifted", CRASHED, files(2)),
    "a hook wrote, and the model was down": (token(2, AT_2), "drifted", CLEAN, STAY),
    "travel to before an undeclared tool": (token(2, AT_2, True), "drifted", CLEAN, files(2)),
    # It is somewhere else.
    "travel": (token(1, AT_1, True), "saved", CLEAN, files(1)),
    "travel to before the first token": (token(None, AT_0, True), "saved", CLEAN, files(0)),
    "travel to the very start": (token(None, [], True), "saved", CLEAN, files(0)),
    "travel after a crash": (token(1, AT_1, True), "tools running", CRASHED, files(1)),
    "a team never got the later work": (Token("run:1", AT_1, lacks_later_work=True), "saved", CRASHED, files(1)),
    "nor its one step": (Token("run:1", REPLIED, lacks_later_work=True), "tools running", CRASHED, files(2)),
    "a fork of its own history": (token(1, AT_1), "saved", CLEAN, files(1)),
    "it crashed before writing its last steps": (token(1, AT_1), "saved", CRASHED, CONTEXT),
    "the same, with a tool under way": (token(1, AT_1), "tools running", CRASHED, both(2)),
    # The other kinds of position get the same answers.
    "the same branch": (Branch(REPLIED), "saved", CLEAN, STAY),
    "another branch": (Branch(AT_1), "saved", CLEAN, files(1)),
    "a branch that a crash left behind": (Branch(AT_1), "saved", CRASHED, CONTEXT),
    "a branch with a made-up result": (Branch(ANSWERED, tool_interrupted=True), "tools running", CRASHED, both(2)),
    "a branch with a crash among its calls": (Branch(TWO_CALLS), "tools running", CRASHED, both(2)),
    "from the store": (FromStore(), "saved", CLEAN, CONTEXT),
    "from the store, in mid-step": (FromStore(), "tools running", CRASHED, both(2)),
    "from the store, after a pause": (FromStore(), "tools ended", CLEAN, both(2)),
    "from the store, after an undeclared tool": (FromStore(), "drifted", CLEAN, both(2)),
    "the last mark": (Mark("last"), "tools ended", CLEAN, STAY),
    "the last mark, named after the end": (Mark("last", True), "saved", CLEAN, STAY),
    "the last mark, named in mid-step": (Mark("last", True), "tools ended", CLEAN, files(LAST)),
    "the last mark, after a node raised": (Mark("last"), "tools running", CLEAN, files(LAST)),
    "the last mark, after a crash": (Mark("last"), "saved", CRASHED, files(LAST)),
    "travel to a mark": (Mark("early", True), "saved", CLEAN, files(EARLY)),
    "an answer to an old interrupt": (Mark("early"), "tools ended", CLEAN, STAY),
    "a mark that a crash left behind": (Mark("early"), "saved", CRASHED, files(EARLY)),
    "a step that was never marked": (Mark("unknown", True), "saved", CRASHED, STAY),
}


@pytest.mark.parametrize(("position", "phase", "crashed", "expected"), TABLE.values(), ids=TABLE)
def test_the_decision(position, phase, crashed, expected):
    assert decide(position, crashed, phase=phase) == expected


@pytest.mark.parametrize(
    ("position", "crashed", "expected"),
    [
        (token(2, REPLIED), CLEAN, STAY),
        (token(2, REPLIED, True), CLEAN, STAY),
        (token(1, AT_1), CRASHED, STAY),
        (Branch(REPLIED), CLEAN, STAY),
        (FromStore(), CLEAN, STAY),
        (Mark("last", True), CLEAN, STAY),
        (Mark("early"), CRASHED, STAY),
        (token(1, AT_1, True), CLEAN, files(1)),
        (Branch(AT_1), CLEAN, files(1)),
        (Mark("early", True), CLEAN, files(EARLY)),
    ],
)
def test_only_the_users_travel_overrules_a_rewind_from_outside(position, crashed, expected):
    checkpoints = [*CHECKPOINTS, checkpoint(3, 2, None, "present")]
    assert decide(position, crashed, checkpoints, head=0, phase="tools running", pending=ContextDue(0, 3)) == expected


def test_travel_to_a_pause_after_the_tools_goes_to_where_their_work_was_saved():
    checkpoints = [*CHECKPOINTS, checkpoint(3, 2, None, "present")]
    assert decide(token(2, ANSWERED, True), CLEAN, checkpoints, head=0, step=0) == files(3)
    assert decide(token(2, ANSWERED, True), CLEAN, checkpoints, head=3, step=0) == STAY


def test_a_run_with_no_step_has_nothing_to_resume():
    assert decide(FromStore(), CLEAN, [], head=None, step=None) == NEW
