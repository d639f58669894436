import pytest

from agentrewind import RewindError, Run
from agentrewind.plugins import hookimpl
from tests.oracle import listing
from tests.parts import Setting


class Listener(list):
    __hash__, __eq__ = object.__hash__, object.__eq__

    @hookimpl
    def agentrewind_event(self, event):
        self.append(event)


@pytest.fixture
def parts(plug_in):
    """In the order in which they are restored."""
    return [plug_in(Setting("database")), plug_in(Setting("cache"))][::-1]


@pytest.fixture
def run(parts, workspace):
    """Everything was "old" at checkpoint 0, and is "new" now."""
    (workspace / "a").write_text("old")
    with Run.open("job", workspace) as run:
        run.checkpoint("old")
        (workspace / "a").write_text("new")
        for part in parts:
            part.state = "new"
        yield run


def states(parts, workspace):
    return {*(part.state for part in parts), (workspace / "a").read_text()}


def test_parts_move_with_the_files(run, parts, workspace):
    assert "database" in run.rewind(0).memory
    assert states(parts, workspace) == {"old"}
    run.undo()
    assert states(parts, workspace) == {"new"}


def test_a_part_that_is_unchanged_is_not_restored(run, parts):
    parts[0].state = "old"
    run.rewind(0)
    assert [part.restored for part in parts] == [[], ["old"]]


def test_a_change_from_one_to_true_is_a_change(run, parts):
    parts[0].state = 1
    point = run.checkpoint()
    parts[0].state = True
    run.rewind(point.id)
    assert repr(parts[0].state) == "1"


def test_a_refusing_check_stops_the_rewind_before_any_write(run, parts, workspace):
    parts[1].failures["check"] = OSError("the server is down")
    before = (workspace / "a").stat().st_ctime_ns
    with pytest.raises(RewindError, match=r"database.*nothing was changed.*the server is down"):
        run.rewind(0)
    assert (workspace / "a").stat().st_ctime_ns == before
    assert parts[0].restored == []


@pytest.mark.parametrize(
    ("failure", "seen"), [(ValueError("no"), RewindError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_restore_rolls_back_the_files_and_the_other_parts(run, parts, workspace, failure, seen):
    parts[1].failures["restore old"] = failure
    before = listing(workspace)
    with pytest.raises(seen):
        run.rewind(0, lesson="never learned")
    assert parts[0].restored == ["old", "new"]
    run.checkpoint()
    assert listing(workspace) == before and states(parts, workspace) == {"new"}
    parts[1].failures.clear()
    assert "never learned" not in run.rewind(0).memory


def test_no_work_goes_on_until_a_restore_that_could_not_roll_back_completes(run, parts, workspace):
    parts[1].failures = {"restore old": ValueError("no"), "restore new": ValueError("no")}
    for call in (lambda: run.rewind(0), run.checkpoint, lambda: run.close() or Run.open("job", workspace)):
        with pytest.raises(RewindError, match="unfinished"):
            call()
    parts[1].failures.clear()
    with Run.open("job", workspace) as again:
        assert states(parts, workspace) == {"old"}
        again.undo()
    assert states(parts, workspace) == {"new"}


def test_undo_gets_out_of_a_rewind_that_can_never_complete(run, parts, workspace):
    parts[1].failures = {"restore old": ValueError("no"), "restore new": ValueError("no")}
    with pytest.raises(RewindError, match="unfinished"):
        run.rewind(0)
    del parts[1].failures["restore new"]
    run.undo()
    run.checkpoint()
    assert states(parts, workspace) == {"new"}


def test_undo_still_goes_back_after_a_rewind_that_rolled_back(run, parts, workspace):
    run.rewind(0)
    parts[1].failures["restore new"] = ValueError("no")
    with pytest.raises(RewindError, match="as it was"):
        run.undo()
    parts[1].failures.clear()
    run.undo()
    assert states(parts, workspace) == {"new"}


def test_a_failed_capture_takes_no_number_and_hides_no_change(run, parts, workspace):
    parts[0].failures["capture"] = ValueError("busy")
    with pytest.raises(RewindError, match="cache could not be saved: busy"):
        run.checkpoint()
    parts[0].failures.clear()
    assert run.checkpoint().id == 1
    run.rewind(0)
    run.rewind(1)
    assert states(parts, workspace) == {"new"}


def test_a_state_that_is_not_json_names_its_part(run, parts):
    parts[0].state = {1: 2}
    with pytest.raises(RewindError, match=r"cache.*Only JSON"):
        run.checkpoint()


def test_a_checkpoint_whose_plugin_is_gone_is_refused(run, parts, workspace):
    run.close()
    parts[0].name = "renamed"
    with Run.open("job", workspace) as again, pytest.raises(RewindError, match="cache, whose plugin is not loaded"):
        again.rewind(0)
    assert states(parts, workspace) == {"new"}


def test_a_part_added_after_the_checkpoint_is_left_alone_and_reported(run, workspace, plug_in):
    run.close()
    late = plug_in(Setting("late", "new"))
    with Run.open("job", workspace) as again:
        assert "late was not saved" in again.rewind(0).memory
    assert late.state == "new"


def test_two_parts_with_one_name_are_refused(parts, workspace, plug_in):
    plug_in(Setting("cache"))
    with pytest.raises(RewindError, match="Two plugins provide a part called cache"):
        Run.open("job", workspace)


@pytest.mark.parametrize("name", ["shell", "processes"])
def test_a_part_may_not_take_a_built_in_name(workspace, plug_in, name):
    plug_in(Setting(name))
    with pytest.raises(RewindError, match=f"part called {name}, as AgentRewind does"):
        Run.open("job", workspace)


def test_listeners_hear_only_what_happened(run, parts, plug_in):
    events = plug_in(Listener())
    run.checkpoint()
    run.rewind(0, lesson="why")
    parts[0].failures["restore new"] = ValueError("no")
    with pytest.raises(RewindError):
        run.undo()
    assert [(event.kind, event.run, event.data) for event in events] == [
        ("checkpoint", "job", {"checkpoint": 1, "changed": ["a"]}),
        ("rewind", "job", {"by": "direct", "checkpoint": 0, "saved": 2, "lesson": "why"}),
    ]


def test_a_failing_listener_stops_neither_the_run_nor_other_listeners(run, plug_in, caplog):
    class Faulty:
        @hookimpl
        def agentrewind_event(self):
            raise ValueError("faulty listener")

    events = plug_in(Listener())
    plug_in(Faulty())
    assert run.rewind(0).context == "old"
    assert [event.kind for event in events] == ["rewind"]
    assert "faulty listener" in caplog.text
