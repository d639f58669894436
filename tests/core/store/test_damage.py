import json
import os
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from agentrewind import RewindError, Run
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.rewind import Request, rewind
from agentrewind._store import dropped as dropping
from agentrewind._store.records import CheckResults, StepSummary
from agentrewind._store.store import Store
from agentrewind._turn import ending, requests
from agentrewind._turn import listing as offers
from agentrewind.adapter import ToolCall
from tests.command import in_process
from tests.core.cli.forked import agentrewind
from tests.minimal.harness import Minimal
from tests.oracle import listing

# Random bytes are stored as they are, so a test can find them in a pack.
OLD, NEW = (random.Random(seed).randbytes(3_000) for seed in range(2))


@pytest.fixture(autouse=True)
def pack(workspace, store):
    """Checkpoint 0 has OLD in src/data. Checkpoint 1 and the workspace have NEW."""
    (workspace / "src").mkdir()
    with Run.open("job", workspace) as run:
        for context, content in (("old", OLD), ("new", NEW)):
            (workspace / "src/data").write_bytes(content)
            (workspace / "name").write_text(context)
            run.checkpoint(context)
    return store / "packs/1.pack"


def flip(path, offset):
    with path.open("r+b") as file:
        (byte,) = os.pread(file.fileno(), 1, offset)
        os.pwrite(file.fileno(), bytes([byte ^ 0xFF]), offset)


def spoil(pack, content):
    flip(pack, pack.read_bytes().index(content[:64]))


def sql(store, statement):
    with closing(sqlite3.connect(store / "catalog.sqlite")) as db, db:
        return db.execute(statement).fetchall()


def untouched(workspace):
    """A write that was rolled back would show in the change times."""
    return {name: (item, (workspace / name).lstat().st_ctime_ns) for name, item in listing(workspace).items()}


DAMAGE = {
    "flipped byte": lambda pack: spoil(pack, OLD),
    "short pack": lambda pack: os.truncate(pack, 100),
    "missing pack": lambda pack: pack.unlink(),
    "missing row": lambda pack: sql(pack.parents[1], "DELETE FROM objects WHERE length > 3000"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damage_refuses_a_rewind_before_it_writes_and_later_checkpoints_are_whole(pack, workspace, damage):
    damage(pack)
    before = untouched(workspace)
    with Run.open("job", workspace) as run:
        with pytest.raises(RewindError, match=r"damaged.*Nothing was changed.*agentrewind verify"):
            run.rewind(0)
        assert untouched(workspace) == before
        point = run.checkpoint("later")
        (workspace / "src/data").unlink()
        assert run.rewind(point.id).context == "later"
    assert (workspace / "src/data").read_bytes() == NEW
    result = agentrewind("verify", "--json", check=False)
    affected = json.loads(result.stdout)["runs"]["job"]["checkpoints"]
    assert result.returncode == 1 and 0 in affected and point.id not in affected


def test_whichever_object_is_damaged_a_rewind_is_exact_and_undoable_or_refused(pack, workspace, store, tmp_path):
    objects = sql(store, "SELECT start + length - 1 FROM objects")
    whole = {path: path.read_bytes() for path in (pack, store / "catalog.sqlite")}
    present, outcomes = listing(workspace), set()
    for (offset,) in objects:
        for path, content in whole.items():
            path.write_bytes(content)
        (store / "damaged").unlink(missing_ok=True)
        flip(pack, offset)
        before = untouched(workspace)
        with Run.open("job", workspace) as run:
            try:
                assert run.rewind(0, context="new").context == "old"
            except RewindError as error:
                assert "damaged" in str(error) and untouched(workspace) == before
                outcomes.add("refused")
            else:
                assert (workspace / "src/data").read_bytes() == OLD
                assert run.undo().context == "new" and listing(workspace) == present
                outcomes.add("rewound")
    assert outcomes == {"refused", "rewound"}


def test_a_file_whose_only_copy_was_damaged_is_saved_again_before_a_rewind_removes_it(pack, workspace):
    with Run.open("job", workspace) as run:
        run.checkpoint()
        spoil(pack, NEW)
        run.rewind(0)
        run.undo()
    assert (workspace / "src/data").read_bytes() == NEW


def test_a_rewind_that_could_not_be_undone_is_refused_until_the_context_is_saved_again(pack, workspace):
    spoil(pack, b'"new"')
    with Run.open("job", workspace) as run:
        with pytest.raises(RewindError, match="present context is damaged"):
            run.rewind(0)
        assert (workspace / "src/data").read_bytes() == NEW
        run.checkpoint("new")
        run.rewind(0)
        assert run.undo().context == "new"


def test_verify_names_the_pack_the_checkpoints_and_the_path(pack):
    assert "whole" in agentrewind("verify").stdout
    spoil(pack, OLD)
    result = agentrewind("verify", check=False)
    assert result.returncode == 1
    assert "1.pack is damaged" in result.stdout
    assert "job: checkpoints 0 are affected, in src/data" in result.stdout


def test_a_checkpoint_mends_what_verify_found_if_the_workspace_still_has_it(pack, workspace):
    spoil(pack, NEW)
    assert agentrewind("verify", check=False).returncode == 1
    with Run.open("job", workspace) as run:
        run.checkpoint()
    agentrewind("verify")


def test_gc_frees_nothing_while_a_node_that_a_run_needs_may_yet_turn_up(pack, store):
    sql(store, "DELETE FROM objects WHERE start = (SELECT min(start) FROM objects WHERE hex(ref) LIKE '6E%')")
    before = pack.read_bytes()
    assert "agentrewind gc job" in agentrewind("gc", check=False).stderr
    assert pack.read_bytes() == before
    agentrewind("gc", "job")
    assert not pack.exists() and not (store / "damaged").exists()


def test_whichever_object_is_damaged_the_rest_can_be_forked_collected_and_kept(pack, workspace, store, tmp_path):
    second = listing(workspace)
    with Run.open("job", workspace) as run:
        run.rewind(0, "The lesson.", context="new")
        states = {0: listing(workspace), 1: second, 2: second}
    shutil.copytree(store, saved := tmp_path / "saved", ignore=shutil.ignore_patterns("reserve"))
    outcomes = set()
    for (offset,) in sql(store, "SELECT start + length - 1 FROM objects"):
        shutil.rmtree(store), shutil.copytree(saved, store)
        flip(pack, offset)
        in_process("gc")
        dropped = json.loads(in_process("verify", "--drop-damaged", "--json")).get("dropped", {}).get("job", [])
        outcomes.add(tuple(dropped))
        in_process("gc"), in_process("verify"), in_process("view", "job", "--no-open")
        log = json.loads(in_process("log", "job", "--json"))
        assert [(each["parent"], each["dropped"]) for each in log["checkpoints"]] == [
            (parent, number in dropped) for number, parent in enumerate([None, 0, 1])
        ]
        assert log["rewinds"][0]["lesson"] == "The lesson." and not (store / "damaged").exists()
        with Run.open("job", workspace) as run:
            assert run.checkpoint().id == 3
            for number in (2, 0):
                if number in dropped:
                    with pytest.raises(RewindError, match=f"Checkpoint {number} of job was dropped"):
                        run.rewind(number)
                else:
                    run.fork(number, copy := tmp_path / f"{offset}-{number}", f"copy{number}")
                    assert listing(copy) == states[number]
    assert outcomes >= {(0,), (1, 2)}


def test_a_dropped_checkpoint_is_shown_as_such_and_stays_so_in_a_pull(pack, workspace, tmp_path):
    spoil(pack, OLD)
    with Run.open("job", workspace), pytest.raises(RewindError, match="job is live"):
        in_process("verify", "--drop-damaged")
    assert "job: dropped checkpoints 0" in in_process("verify", "--drop-damaged")
    assert all("dropped after damage" in in_process(*words) for words in (["log", "job"], ["show", "job", 0]))
    assert in_process("diff", "job", 1) == ""
    url, elsewhere = (tmp_path / "mirror").as_uri(), ["--store", tmp_path / "other"]
    in_process("push", "job", url), in_process("pull", "job", url, "--workspace", tmp_path / "pulled", *elsewhere)
    for words in (["diff", "job", 0, 1], ["rewind", "job", 0, *elsewhere]):
        with pytest.raises(RewindError, match="Checkpoint 0 of job was dropped"):
            in_process(*words)
    assert listing(tmp_path / "pulled") == listing(workspace)


def test_a_persons_change_still_survives_the_models_rewind_after_a_drop(pack, tmp_path):
    (place := tmp_path / "place").mkdir()
    with Minimal().open("agent", place) as turn:
        turn.before_model()
        with turn.tool(ToolCall("1", "shell", {})):
            (place / "data").write_bytes(OLD)
        turn.before_model()
        turn.finish()
    (place / "theirs").write_text("mine")
    with Run.open("agent", place) as run:
        run.checkpoint()
    (place / "data").unlink()
    spoil(pack, OLD)
    in_process("verify", "--drop-damaged")
    with closing(LiveRun("agent", place, None)) as run:
        rewind(run, Request("model", 0, "A lesson."))
    assert os.listdir(place) == ["theirs"]


def spoil_snapshot(store, number):
    with closing(Store(store)) as opened, opened.using():
        pack, start, length = opened.objects.locate(History(opened, "job").checkpoints[number].files)
    flip(store / f"packs/{pack}.pack", start + length - 1)


def test_nothing_is_dropped_that_the_workspace_can_mend_even_after_a_rename(pack, workspace, store, tmp_path):
    spoil(pack, NEW), spoil_snapshot(store, 1)
    moved = workspace.rename(tmp_path / "moved")
    with pytest.raises(RewindError, match="agentrewind move job"):
        in_process("verify", "--drop-damaged")
    in_process("move", "job", moved)
    with Run.open("other", moved), pytest.raises(RewindError, match="is live"):
        in_process("verify", "--drop-damaged")
    assert "dropped" not in in_process("verify", "--drop-damaged")
    in_process("rewind", "job", 0), in_process("rewind", "job", 1)
    assert (moved / "src/data").read_bytes() == NEW


def test_a_run_whose_workspace_is_gone_can_still_drop(pack, workspace):
    spoil(pack, NEW), shutil.rmtree(workspace)
    assert "job: dropped checkpoints 1" in in_process("verify", "--drop-damaged")


def test_a_persons_change_that_no_checkpoint_saw_before_a_drop_survives_too(pack, workspace):
    spoil(pack, NEW)
    (workspace / "src/data").unlink(), (workspace / "theirs").touch()
    assert "job: dropped checkpoints 1" in in_process("verify", "--drop-damaged")
    with closing(LiveRun("job", workspace, None)) as run:
        rewind(run, Request("model", 0, "A lesson."))
    assert (workspace / "theirs").exists()


def test_the_model_is_neither_offered_a_dropped_checkpoint_nor_given_it(workspace):
    with Run.open("job", workspace) as run:
        run.checkpoint(), run.rewind(1), run.checkpoint()
    with closing(LiveRun("job", workspace, None)) as run, run.working():
        records = run.history.checkpoints
        for number, passed in ((0, ("a", "b")), (1, ("a",))):
            records[number] = replace(records[number], summary=StepSummary(checks=CheckResults(passed, 3, "c")))
        for number in (0, run.history.rewinds[0].saved):
            records[number] = dropping.emptied(run.store.objects, records[number])
        offered = offers.render(run.history, 1, None)
        assert "\n1:" in offered and "\n0:" not in offered and "Abandoned" not in offered
        with pytest.raises(RewindError, match="checkpoint 0 were lost"):
            requests.validate(run, ToolCall("1", "rewind", {"checkpoint": 0, "lesson": "A lesson."}))
        assert "Checkpoint 1 had the most" in ending.conclude(run, ending.Verdict("job", "stopped"), True).message


@pytest.mark.parametrize("catalog_is_lost", [False, True])
def test_gc_still_works_after_a_repair_that_cannot_find_a_node(store, catalog_is_lost):
    spoil_snapshot(store, 0)
    if catalog_is_lost:
        (store / "catalog.sqlite").unlink()
    with pytest.raises(RewindError, match=r"1 fault.*agentrewind checkpoint RUN"):
        in_process("verify", "--repair")
    assert "Freed" in in_process("gc")


@pytest.mark.parametrize("kept", [None, 100], ids=["missing", "short"])
def test_a_pack_that_is_put_back_after_a_repair_is_whole(pack, workspace, kept):
    whole = pack.read_bytes()
    os.truncate(pack, kept) if kept else pack.unlink()
    with pytest.raises(RewindError, match="fault"):
        in_process("verify", "--repair")
    pack.write_bytes(whole)
    (workspace / "name").write_text("newer")
    in_process("checkpoint", "job"), in_process("gc"), in_process("verify"), in_process("rewind", "job", 0)
    assert (workspace / "src/data").read_bytes() == OLD


@pytest.mark.parametrize("copy_is_older", [False, True])
def test_an_object_that_is_gone_for_good_does_not_stop_the_catalogs_copies(pack, workspace, store, copy_is_older):
    copy = store / "backup/catalog.copy"
    older = copy.read_bytes()
    with Run.open("job", workspace) as run:
        run.checkpoint("gone")
    spoil(pack, b'"gone"')
    with closing(Store(store)) as opened, opened.using():
        context = History(opened, "job").checkpoints[2].context
    sql(store, f"DELETE FROM objects WHERE ref = x'{context.hex()}'")
    if copy_is_older:
        copy.write_bytes(older)
        with pytest.raises(RewindError, match="1 fault"):
            in_process("verify", "--repair")
    before = copy.read_bytes()
    in_process("gc"), in_process("checkpoint", "other", "--workspace", workspace)
    assert copy.read_bytes() != before


def test_gc_spares_what_a_damaged_node_hides_from_a_live_run(pack, workspace, store):
    query = "SELECT max(start + length - 1) FROM objects WHERE hex(ref) LIKE '6E%'"
    with Run.open("job", workspace):
        flip(pack, sql(store, query)[0][0])
        with pytest.raises(RewindError, match="no space was freed"):
            in_process("gc")


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 999], ids=["missing", "empty", "overwritten"])
def test_a_lost_catalog_is_refused_and_the_packs_are_spared(pack, workspace, store, content):
    catalog, before = store / "catalog.sqlite", pack.read_bytes()
    catalog.unlink()
    if content is not None:
        catalog.write_bytes(content)
    with pytest.raises(RewindError, match="catalog"):
        Run.open("job", workspace)
    assert pack.read_bytes() == before


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM records WHERE key = 0",
        "UPDATE records SET body = x'c1' WHERE key = 1",
        "UPDATE runs SET state = x'80c1'",
    ],
)
def test_a_damaged_record_is_refused_and_fails_verify(workspace, store, statement):
    sql(store, statement)
    with pytest.raises(RewindError, match="damaged"):
        Run.open("job", workspace)
    result = agentrewind("verify", check=False)
    assert result.returncode == 1 and "damaged" in result.stderr


def test_whichever_catalog_page_is_wiped_a_rewind_is_exact_or_refused(workspace, store, pack):
    catalog = store / "catalog.sqlite"
    whole, packed, present = catalog.read_bytes(), pack.read_bytes(), listing(workspace)
    refusals = 0
    for start in range(0, len(whole), 1024):
        catalog.write_bytes(whole[:start] + bytes(1024) + whole[start + 1024 :])
        pack.write_bytes(packed)
        try:
            with Run.open("job", workspace) as run:
                assert run.rewind(0).context == "old"
                assert (workspace / "src/data").read_bytes() == OLD
                run.undo()
        except RewindError:
            refusals += 1
        assert listing(workspace) == present
    assert refusals
