"""What format 1's notes mean. tests/release reads what the release really wrote."""

import pytest

from agentrewind._store import tables
from agentrewind._store.records import CheckResults, Facts, Listed, RewindRecord, Said
from agentrewind._store.state import ContextDue, ModelRequest, RunSettings, RunState, ShellState, TurnState

REQUEST = {"call": "c", "checkpoint": 1, "lesson": "No.", "keep": ["a"]}
FOLLOW = {"checkpoint": 2, "move": 0, "origin": 3}
REWIND = {"id": 1, "created": 1.0, "kind": "model", "saved": 5, "target": 1, "lesson": "No.", "facts": {}}


def upgraded(kind, notes, settings=(), **cursor):
    empty = {"head": None, "files": None, "acting": False, "foreign": [], "context": None, "restoring": None}
    return tables.typed(kind, {"harness": "toy", **dict(settings), "cursor": empty | cursor | {"notes": notes}}, 1)


@pytest.mark.parametrize(
    ("notes", "turn"),
    [
        ({}, TurnState()),
        ({"acted": True, "cut": True, "live": True}, TurnState(is_open=True, phase="tools running")),
        ({"acted": True, "step": 0, "mark": "m"}, TurnState(step=0, phase="tools ended", mark="m")),
        ({"request": REQUEST}, TurnState(pending=ModelRequest("c", 1, "No.", ("a",)))),
        ({"request": REQUEST, "follow": FOLLOW}, TurnState(pending=ContextDue(0, 3))),
        ({"follow": {"checkpoint": 2}}, TurnState(pending=ContextDue())),
        ({"status": "failed", "task": 4, "streak": ["t", 2]}, TurnState(ending="failed", task=4, failures=("t", 2))),
        ({"streak": [3, 1], "said": [[1, "Hi."]]}, TurnState(failures=("3", 1), said=(Said("1", "Hi."),))),
        ({"checked": {"passed": [], "total": 1, "failed": 3}}, TurnState(checks=CheckResults((), 1, "3"))),
        ({"checked": {"passed": ["a"], "total": 1}}, TurnState(checks=CheckResults(("a",), 1))),
        (
            {"said": [["1", "Hi."]], "noticed": [[0, "x", 1]]},
            TurnState(said=(Said("1", "Hi."),), noticed=((0, "x", 1),)),
        ),
    ],
)
def test_the_notes_of_a_turn(notes, turn):
    assert upgraded(RunState, notes) == RunState(turn=turn)


def test_bytes_in_details_become_text_so_that_gc_takes_none_for_a_reference():
    assert upgraded(RunSettings, {"details": {"key": b"abc"}}).details == {"key": "b'abc'"}


def test_whose_a_change_is_and_the_shell():
    notes = {"busy": True, "activity": {"state": {"directory": "cd /"}, "holder": 7}}
    assert upgraded(RunState, notes) == RunState(author="processes", shell=ShellState({"directory": "cd /"}, 7))
    assert upgraded(RunState, notes, acting=True).author == "agent"


@pytest.mark.parametrize(
    ("before", "rewind", "after", "turn"),
    [
        ({"request": REQUEST, "cut": True}, {}, {"request": None, "cut": None}, TurnState(pending=ContextDue(1, 5))),
        ({"follow": FOLLOW, "step": 3}, {}, {}, TurnState(step=3, pending=ContextDue(1, 3))),
        ({"follow": FOLLOW}, {"kind": "undo", "target": 3}, {}, TurnState()),
        ({"follow": FOLLOW}, {"kind": "align"}, {"step": 1}, TurnState(step=1)),
        ({}, {"kind": "align"}, {"follow": {"checkpoint": 1}}, TurnState(pending=ContextDue())),
    ],
)
def test_an_unfinished_rewind_heads_for_the_turn_that_it_would_have_left(before, rewind, after, turn):
    intent = {"move": REWIND | rewind, "files": b"n", "parts": None, "foreign": [], "notes": after}
    assert upgraded(RunState, before, restoring=intent).restoring.turn == turn
    if not after:
        assert upgraded(RunState, before, {"harness": None}, restoring=intent).restoring.turn.pending is None


def test_a_rewinds_facts():
    listed = {"first": ["a"], "count": 40}
    facts = {"by": "stall", "check": "`t`: no", "said": ["Hi."], "notes": listed, "stopped": listed}
    record = tables.typed(RewindRecord, REWIND | {"facts": facts}, 1)
    assert (record.kind, record.tag) == ("stall", "")
    told = {"remarks": ("a",), "failed_check": "`t`: no", "said": (Said("", "Hi."),)}
    assert record.facts == Facts(stopped=Listed(("a",), 40), **told)


@pytest.mark.parametrize(
    ("settings", "notes", "were_pulled"),
    [({}, {}, False), ({"origins": []}, {}, True), ({"origins": ["/a"]}, {"own_details": True}, False)],
)
def test_details_are_trusted_only_if_they_cannot_have_come_from_a_mirror(settings, notes, were_pulled):
    new = upgraded(RunSettings, notes | {"details": {"model": "m"}}, settings | {"pulled": True, "protected": ["/p"]})
    assert (new.details, new.details_were_pulled) == ({"model": "m"}, were_pulled)
    assert (new.is_unvetted, new.protected) == (True, ("/p",))
