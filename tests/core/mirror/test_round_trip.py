"""What arrives, and what it costs to send."""

import os
import shutil
import stat
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest

from agentrewind import RewindError, Run, plugins
from agentrewind._cli import going_back, transfer, upkeep
from agentrewind._mirror import packs
from agentrewind._mirror.bucket import Bucket, parse
from agentrewind._mirror.download import Download
from agentrewind._mirror.heads import Chain
from agentrewind._mirror.ledger import Ledger
from agentrewind._run.copies.portable import PortableRun
from agentrewind._run.history import History
from agentrewind._store import gc, tables
from agentrewind._store.objects import Objects
from agentrewind._store.store import Store
from agentrewind.docker import Container
from tests.command import COMMAND
from tests.core.mirror.support import files, noise, output_of, push
from tests.minimal.harness import Minimal
from tests.oracle import listing


def test_every_checkpoint_arrives_exactly(workspace, url, there):
    with Run.open("job", workspace) as run:
        (workspace / "many").mkdir()
        for number in range(120):
            (workspace / "many" / str(number)).write_text(str(number))
        noise(workspace / "large", 3 << 20)
        (workspace / os.fsdecode(b"odd\xff")).touch(0o400)
        (workspace / "link").symlink_to("/nowhere")
        (workspace / "twin").hardlink_to(workspace / "many" / "1")
        run.checkpoint(["first \ud800"], label="start \ud800")
        first = listing(workspace)
        shutil.rmtree(workspace / "many")
        run.checkpoint(["second"])
        run.rewind(0, lesson="Keep them.")
        (workspace / "new").mkdir()
        run.checkpoint(["third"])
    push(url)
    assert there.pull(url)["head"] == 3
    assert listing(there.workspace) == listing(workspace)
    with there.open() as run:
        back = run.rewind(0)
    assert listing(there.workspace) == first
    assert back.context == ["first \ud800"]
    assert "Keep them." in back.memory
    assert "fault" not in output_of(upkeep.verify, None, store=there.store)


def test_a_run_in_a_container_goes_into_a_fresh_one(start_container, url, there):
    old, new = start_container(), start_container()
    with Run.open("job", Container(old.workspace.name_or_id, ["/etc"])) as run:
        run.checkpoint()
        old.sh("echo changed > /etc/issue")
        run.checkpoint()
    original = new.sh("cat /etc/issue")
    push(url)
    with pytest.raises(RewindError, match="is in a container"):
        there.pull(url)
    there.pull(url, workspace=None, container=new.workspace.name_or_id)
    assert new.sh("cat /etc/issue").strip() == "changed"
    with Run.open("job", Container(new.workspace.name_or_id, ["/etc"]), there.store) as run:
        run.rewind(0)
    assert new.sh("cat /etc/issue") == original
    assert old.sh("cat /etc/issue").strip() == "changed"


def test_a_pulled_worktree_never_reaches_the_repository(tmp_path, url, there):
    main, linked = tmp_path / "main", tmp_path / "linked"
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    subprocess.run([*git, "init", "-q", main], check=True)
    subprocess.run([*git, "-C", main, "commit", "-qm", "first", "--allow-empty"], check=True)
    subprocess.run([*git, "-C", main, "worktree", "add", "-q", linked], check=True)
    with Run.open("job", linked) as run:
        run.checkpoint()
        subprocess.run([*git, "-C", linked, "commit", "-qm", "second", "--allow-empty"], check=True)
        run.checkpoint()
    (warning,) = push(url)["warnings"]
    assert f"{main}/.git lies outside" in warning and "no .git" in warning
    before = listing(main)
    assert "no .git" in " ".join(there.pull(url)["warnings"])
    output_of(going_back.rewind, "job", 0, store=there.store)
    assert listing(main) == before


def test_a_pulled_fork_never_undoes_the_originals_effects(workspace, tmp_path, url, there, plug_in):
    undone = []

    class Undoer:
        @plugins.hookimpl
        def agentrewind_undo_effect(self, effect):
            return undone.append(effect) or True

    plug_in(Undoer())
    harness = Minimal()
    with harness.open("original", workspace) as turn:
        turn.before_model()
        with turn.tool(call := harness.call("shell", command="git push")):
            harness.result(call)
        turn.before_model()
    with Run.open("original", workspace) as run:
        run.fork(1, tmp_path / "fork", "job")
    push(url)
    there.pull(url)
    with there.open() as run:
        assert "still stands" in run.rewind(0).memory
    assert not undone


def test_a_second_move_still_names_files_that_point_at_the_first_place(workspace, url, there, elsewhere):
    with Run.open("job", workspace) as run:
        (workspace / "script").write_text(f"#!{workspace}/.venv/bin/python")
        run.checkpoint()
    push(url)
    there.pull(url)
    there.push(url)
    assert any(each.endswith(": script.") for each in elsewhere.pull(url)["warnings"])


def test_a_later_push_reads_and_sends_only_what_changed(workspace, url, monkeypatch):
    with Run.open("job", workspace) as run:
        for number in range(40):
            noise(workspace / str(number), 10_000)
            run.checkpoint()
        assert push(url)["objects"] > 100
        assert len(files(url, "packs")) == 1
        assert push(url)["bytes"] == 0
        (workspace / "0").rename(workspace / "moved")
        run.checkpoint()
    looked_at = []
    for owner, method in ((Objects, "get"), (Ledger, "has_any_version")):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *args, real=real: looked_at.append(args) or real(*args))
    sent = push(url)
    assert sent["objects"] == 2
    assert sent["bytes"] < 10_000
    assert len(looked_at) == 5


def test_nothing_of_another_run_is_sent(job, workspace, tmp_path, url):
    other = tmp_path / "other"
    other.mkdir()
    noise(other / "secret", 1_000)
    (other / "shared").write_text("in both")
    with Run.open("other", other) as run:
        run.checkpoint()
    (workspace / "shared").write_text("in both")
    with Run.open("job", workspace) as run:
        run.checkpoint()
    push(url)
    sent = b"".join(path.read_bytes() for path in files(url, "packs"))
    assert b"in both" in sent
    assert (other / "secret").read_bytes()[:32] not in sent


def test_a_long_conversation_arrives(workspace, url, there):
    context = {"messages": [*(f"message {number}" for number in range(9_000)), "a", "large" * 30_000, "b"]}
    with Run.open("job", workspace) as run:
        run.checkpoint(context)
    push(url)
    there.pull(url)
    with there.open() as run:
        assert run.rewind(0).context == context


def test_what_is_about_this_machine_is_not_sent(workspace, tmp_path, url):
    options = {"protected": [tmp_path / "private-database"], "details": {"model": "shared", "local": "private-file"}}
    with Minimal().open("job", workspace, **options) as turn:
        turn.before_model()
    push(url)
    sent = Chain(Bucket(parse(url), "job")).read().head.state
    assert b"shared" in sent and b"private" not in sent


def test_a_picture_that_a_rewind_may_carry_arrives(workspace, url, there):
    harness = Minimal()
    harness.say("See this.", attachments=[{"image": "AAAA"}])
    with harness.open("job", workspace) as turn:
        turn.before_model()
    push(url)
    there.pull(url)
    with closing(Store(there.store)) as opened:
        history = History(opened, "job")
        assert history.read(history.checkpoints[0].summary.said[0].attachments) == [{"image": "AAAA"}]


def test_an_amended_record_is_sent_again(job, store, url, there):
    for label in ("one", "two"):
        with closing(Store(store)) as opened:
            history = History(opened, "job")
            with opened.using(), opened.commit():
                tables.save(opened.db, history.run.id, replace(history.checkpoints[1], label=label))
        push(url)
    there.pull(url)
    with there.open() as run:
        assert run.checkpoints()[1].label == "two"


def test_a_half_rewound_run_arrives_as_it_was_before(job, workspace, url, there, monkeypatch):
    with monkeypatch.context() as patch, Run.open("job", workspace) as run:
        patch.setattr("agentrewind._environment.environment.Environment.restore", lambda *_: 1 / 0)
        with pytest.raises(RewindError, match="unfinished"):
            run.rewind(0)
    push(url)
    assert there.pull(url)["head"] == 2
    with there.open():
        assert (there.workspace / "app.py").read_text() == "new"


def test_a_run_that_is_being_probed_in_place_arrives_in_its_present(job, workspace, url, there):
    (workspace / "app.py").write_text("unsaved")
    with Run.open("job", workspace) as run:
        assert run.exec(0, f"{COMMAND} push job {url}", in_place=True).exit_code == 0
    assert there.pull(url)["head"] == 1
    assert (there.workspace / "app.py").read_text() == "unsaved"


def test_a_restore_can_be_undone_where_it_arrives(job, workspace, url, there):
    with Run.open("job", workspace) as run:
        run.restore(0, workspace / "app.py")
    push(url)
    there.pull(url)
    assert (there.workspace / "app.py").read_text() == "old"
    with there.open() as run:
        run.undo()
    assert (there.workspace / "app.py").read_text() == "new"


@pytest.fixture
def several_packs(workspace, monkeypatch):
    monkeypatch.setattr(packs, "FULL", 20_000)
    for number in range(24):
        noise(workspace / str(number), 10_000)
    with Run.open("job", workspace) as run:
        run.checkpoint()


def interrupt(seen, at, wanted=lambda *_: True):
    def action(key, *rest):
        if key.startswith("packs/") and wanted(*rest):
            seen.append(key)
            if len(seen) == at:
                raise KeyboardInterrupt

    return action


def test_an_interrupted_push_shows_nothing_and_resumes(several_packs, workspace, url, there, before):
    sent = []
    before("create", interrupt(sent, 5))
    with pytest.raises(KeyboardInterrupt):
        push(url)
    with pytest.raises(RewindError, match="no run called job"):
        there.pull(url)
    push(url)
    assert len(sent) == len(files(url, "packs")) + 1
    assert max(path.stat().st_size for path in files(url, "packs")) < 31_000
    there.pull(url)
    assert listing(there.workspace) == listing(workspace)


def test_packs_that_were_deleted_before_their_head_are_sent_again(several_packs, workspace, url, there, before):
    before("create", interrupt([], 5))
    with pytest.raises(KeyboardInterrupt):
        push(url)
    files(url, "packs")[1].unlink()
    push(url)
    there.pull(url)
    assert listing(there.workspace) == listing(workspace)


def test_an_interrupted_pull_leaves_no_run_and_resumes(several_packs, workspace, url, there, before):
    whole = push(url)["bytes"]
    before("read_part", interrupt([], 9, lambda start, end: start))
    with pytest.raises(KeyboardInterrupt):
        there.pull(url)
    assert not there.workspace.exists()
    assert there.pull(url)["bytes"] < whole - 8 * 20_000
    assert listing(there.workspace) == listing(workspace)


def test_gc_in_the_middle_of_a_pull_costs_only_time(several_packs, workspace, url, there, monkeypatch):
    push(url)
    real = Download.fetch

    def fetch_then_collect(download):
        real(download)
        monkeypatch.setattr(Download, "fetch", real)
        with closing(Store(there.store)) as opened:
            gc.collect(opened)

    monkeypatch.setattr(Download, "fetch", fetch_then_collect)
    there.pull(url)
    assert listing(there.workspace) == listing(workspace)


def test_gc_need_not_wait_for_the_network(several_packs, workspace, store, url, there, before):
    def collect(*_):
        with closing(Store(store)) as opened:
            gc.collect(opened)

    before("create", collect)
    push(url)
    there.pull(url)
    assert listing(there.workspace) == listing(workspace)


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: path.write_bytes(b"rubbish" * 100)])
def test_what_the_mirror_has_is_learned_again_if_the_cache_is_lost(job, workspace, store, url, spoil):
    push(url)
    spoil(*store.glob("mirrors/*.sqlite"))
    assert push(url)["bytes"] == 0
    with Run.open("job", workspace) as run:
        run.checkpoint()
    assert push(url)["objects"] == 0
    assert len(files(url, "heads-2")) == 2


def test_an_emptied_mirror_is_filled_again(job, url, there, tmp_path):
    push(url)
    shutil.rmtree(tmp_path / "mirror")
    push(url)
    assert there.pull(url)["checkpoints"] == 2


def test_dropping_a_run_drops_its_cache(job, store, url):
    push(url)
    with closing(Store(store)) as opened:
        gc.collect(opened)
        assert list(store.glob("mirrors/*"))
        with opened.using():
            gc.drop(opened, [PortableRun.read(opened, "job").row.id])
        gc.collect(opened)
    assert not list(store.glob("mirrors/*"))


def test_a_tree_300_deep_arrives(workspace, url, there):
    (deepest := workspace.joinpath(*["d"] * 300)).mkdir(parents=True)
    (deepest / "file").write_text("deep")
    with Run.open("job", workspace) as run:
        run.checkpoint()
    push(url)
    there.pull(url)
    assert there.workspace.joinpath(*["d"] * 300, "file").read_text() == "deep"


def test_a_push_says_that_a_repository_which_git_only_points_to_stays_behind(job, workspace, tmp_path, url):
    assert not push(url)["warnings"]
    subprocess.run(["git", "init", "-q", "--separate-git-dir", tmp_path / "repository", workspace], check=True)
    with Run.open("job", workspace) as run:
        run.checkpoint()
    assert "no .git" in output_of(transfer.push, "job", url)


def test_only_the_owner_can_read_a_mirror_or_its_cache(job, store, url, tmp_path):
    push(url)
    paths = [tmp_path / "mirror", *(tmp_path / "mirror").rglob("*"), *store.glob("mirrors/*"), store / "mirrors"]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}


def test_a_name_with_slashes_stays_in_the_mirror(workspace, url, there, tmp_path):
    with Run.open("../../up", workspace) as run:
        run.checkpoint()
    push(url, "../../up")
    assert len(files(url, "heads-2")) == 1
    assert there.pull(url, "../../up")["head"] == 0


def test_a_pull_that_has_no_place_downloads_nothing(job, workspace, store, url, there, before):
    push(url)
    before("names", pytest.fail)
    with pytest.raises(RewindError, match="not an empty directory"):
        there.pull(url, workspace=workspace)
    with pytest.raises(RewindError, match="already a run called job"):
        there.pull(url, store=store)
    with pytest.raises(RewindError, match="Pass --workspace"):
        there.pull(url, workspace=None)
