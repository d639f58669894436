"""The policy for replicas, on the minimal harness and a mirror in a directory."""

import os
import shutil
import subprocess
from contextlib import closing

import msgpack
import pytest
from blake3 import blake3

from agentrewind import RewindConfig, RewindError, Run
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._run import identity
from agentrewind._run.history import History
from agentrewind._store import tables
from agentrewind._store.objects import Objects
from agentrewind._store.state import DirectoryId
from agentrewind._store.store import Store
from agentrewind.adapter import Remote, saved_run
from agentrewind.docker import Container
from tests.command import agentrewind
from tests.core.mirror.forgery import Forgery
from tests.core.mirror.support import files, noise

CUT_SHORT, ELSEWHERE = "The last turn was cut short", "not in this store"


def history(replica, name="job"):
    with closing(Store(replica.store)) as store:
        return History(store, name)


def run_names(replica):
    with closing(Store(replica.store)) as store, store.using():
        return sorted(each.name for each in tables.runs(store.db))


def content(replica, checkpoint, path, name="job"):
    return agentrewind("cat", name, str(checkpoint), path, "--store", replica.store).stdout


def told(thread, text):
    return sum(text in each for each in thread.notes())


def dies_after_two_steps(replica, thread, network):
    """The mirror gets the turn's first checkpoint, and no more."""
    turn = replica.open("Second.")
    # The last that the mirror hears is that changes are not the agent's.
    with turn.waiting():
        turn._run.replica.flush()
        network.cut()
    thread.step(turn, replica.writing("lost", "1"))
    thread.step(turn, replica.writing("lost", "2"))
    with pytest.raises(RewindError, match=r"not in the mirror|has run out"):
        turn.close()


def test_replicas_need_a_mirror():
    with pytest.raises(RewindError, match="`replicas`: needs a `mirror`"):
        RewindConfig(replicas=True)


def test_a_thread_alternates_and_rewinds_to_its_first_turn(a, b, thread, key, warnings):
    a.writes(one="1")
    b.writes(two="2")
    a.writes(one="3")
    with b.turn("Undo it.") as turn:
        assert b.files() == {"one": "3", "two": "2"}
        assert [each for each in thread.notes() if "is now" in each][-1].startswith(
            f"[AgentRewind] The workspace is now {b.workspace}."
        )
        thread.rewind(turn, 1, "One is enough.")
        assert b.files() == {"one": "1"}
    with a.turn():
        assert a.files() == {"one": "1"}
        assert told(thread, "One is enough.") == 1
    assert not warnings()


def test_a_stale_workspace_is_saved_before_it_is_overwritten(a, b, warnings):
    b.workspace.mkdir(parents=True)
    (b.workspace / "notes").write_text("only here")
    a.writes(one="1")
    with b.turn():
        assert b.files() == {"one": "1"}
    (saved,) = (each.id for each in history(b).checkpoints if each.label)
    assert f"What was there is checkpoint {saved}." in warnings()[0]
    a.writes()
    assert content(a, saved, "notes") == "only here"


def test_a_wiped_directory_gets_its_files_back(a):
    a.writes(one="1")
    shutil.rmtree(a.workspace)
    with a.turn():
        assert a.files() == {"one": "1"}


def test_a_refresh_that_fails_is_made_again(a, b, monkeypatch):
    a.writes(one="1")
    with monkeypatch.context() as patch:
        patch.setattr("agentrewind._environment.environment.Environment.restore", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            b.open()
    with b.turn():
        assert b.files() == {"one": "1"}


def here(directory, id):
    """A hosted sandbox, which happens to be on this machine."""

    def execute(script, variables):
        done = subprocess.run(["sh", "-c", script], env=os.environ | dict(variables or {}), capture_output=True)
        assert not done.returncode, done.stderr
        return done.stdout.decode()

    return Remote(execute, str(directory), get_id=lambda: id)


@pytest.mark.parametrize("kind", ["directory", "sandbox"])
def test_in_a_shared_workspace_a_persons_changes_stay_and_a_dead_replicas_go(a, b, thread, network, kind):
    directory = b.workspace = a.workspace
    a.writing = b.writing = lambda name, text: lambda: (directory / name).write_text(text)
    if kind == "sandbox":
        a.workspace, b.workspace = here(directory, "box"), here(directory, "box")
    a.writes(one="1")
    b.writes(two="2")
    # Which leaves the files that `a` last saw.
    (directory / "two").unlink()
    a.writes(three="3")
    (directory / "mine").write_text("by hand")
    dies_after_two_steps(b, thread, network)
    with a.turn() as turn:
        assert sorted(os.listdir(directory)) == ["mine", "one", "three"]
        thread.rewind(turn, 0)
    assert os.listdir(directory) == ["mine"]


def test_a_mount_with_the_same_path_on_another_replica_is_brought_up_to_date(a, b, start_container):
    directory = a.workspace
    a.workspace, b.workspace = (
        Container(start_container(f"--volume={directory}:/work").name, ["/work"], workdir="/work") for _ in "ab"
    )
    with a.turn() as turn:
        a.thread.step(turn, lambda: (directory / "one").write_text("1"))
    (directory / "one").unlink()
    with b.turn():
        assert os.listdir(directory) == ["one"]


def test_the_files_follow_to_a_sandbox_that_replaces_an_expired_one(a, b):
    directory = a.workspace
    a.workspace, b.workspace = here(directory, "old"), here(directory, "new")
    with a.turn() as turn:
        a.thread.step(turn, lambda: (directory / "one").write_text("1"))
    (directory / "one").unlink()
    with b.turn():
        assert (directory / "one").read_text() == "1"


def test_machines_of_one_image_are_not_taken_for_one(a, b, monkeypatch, tmp_path):
    """Each has its own directory at the same path, with the same inode."""
    monkeypatch.setattr(identity, "identify", lambda path: DirectoryId(1, 1) if os.path.isdir(path) else None)
    b.workspace = a.workspace
    (a.workspace / "app").write_text("from the image")
    subprocess.run(["cp", "-a", a.workspace, tmp_path / "image"], check=True)
    a.writes(app="mended")
    shutil.rmtree(a.workspace)
    (tmp_path / "image").rename(a.workspace)
    with b.turn():
        assert b.files() == {"app": "mended"}


def test_the_config_can_say_that_the_directory_is_shared(a, b, config, monkeypatch):
    config["shared_workspace"], b.workspace = True, a.workspace
    a.writes(one="1")
    (a.workspace / "one").write_text("by hand")
    monkeypatch.setattr(identity, "identify", lambda path: DirectoryId(7, 7))
    with b.turn():
        assert b.files() == {"one": "by hand"}


def test_a_second_replica_is_refused_while_the_first_is_live(a, b, thread, config):
    config["claim_timeout"] = 5
    with a.turn() as turn:
        with pytest.raises(RewindError, match=f"Another replica \\(process {os.getpid()} on .* nothing was run"):
            b.open()
        assert not b.workspace.exists()
        thread.step(turn, a.writing("one", "1"))


def test_an_exception_and_a_pause_release_the_claim_with_the_work_in_the_mirror(a, b, thread, config):
    config["claim_timeout"] = 3600
    with pytest.raises(ZeroDivisionError), a.turn() as turn:
        thread.step(turn, a.writing("one", "1"))
        raise ZeroDivisionError
    with b.open() as turn, turn.tool(call := thread.call("edit")):
        b.writing("two", "2")()
    thread.result(call)
    with a.turn():
        assert a.files() == {"one": "1", "two": "2"}
    assert not told(thread, CUT_SHORT)


def test_a_conversation_that_is_ahead_goes_back_and_nothing_is_lost(a, b, thread, network, warnings):
    a.writes(one="1")
    dies_after_two_steps(a, thread, network)
    stale = thread.token, list(thread.messages)
    with b.turn("Third.") as turn:
        assert b.files() == {"one": "1"}
        assert [each.role for each in thread.messages].count("tool") == 1
        assert thread.said() == ["Go on.", "Second.", "Third."]
        assert thread.messages[3].text == "Done."
        assert told(thread, CUT_SHORT) == 1
        for number in range(3):
            thread.step(turn, b.writing("other", str(number)))

    with a.turn():
        assert a.files() == {"one": "1", "other": "2"}
    _, aside = run_names(a)
    assert any(aside in each for each in warnings())
    assert [content(a, number, "lost", aside) for number in (3, 4)] == ["1", "2"]

    # The dead replica's last words reach the database late. Its checkpoint 4 is not the run's.
    thread.token, thread.messages = stale
    with b.turn("Fourth."):
        assert b.files() == {"one": "1", "other": "2"}
        assert [each.role for each in thread.messages].count("tool") == 4
        assert thread.said()[-1] == "Fourth."


def test_a_result_whose_files_died_with_the_replica_is_dropped(a, b, thread, network):
    turn = a.open("First.")
    with turn.tool(call := thread.call("shell", command="git push")):
        network.cut()
        a.writing("lost", "1")()
    thread.result(call)
    with pytest.raises(RewindError):
        turn.close()
    with b.turn():
        assert b.files() == {}
        assert "tool" not in [each.role for each in thread.messages]
        assert told(thread, "This outside effect still stands: shell(git push)") == 1


def test_a_replica_that_lost_its_claim_runs_and_pushes_nothing(a, b, thread, network, url):
    turn = a.open("First.")
    network.cut()
    b.writes(two="2")
    network.mend()
    before = files(url, "*")
    with pytest.raises(RewindError, match="Another replica has taken over"):
        thread.step(turn, a.writing("late", "1"))
    with pytest.raises(RewindError, match="Another replica has taken over"):
        turn.close()
    assert a.files() == {}
    assert files(url, "*") == before


def test_a_push_that_was_paused_on_its_way_cannot_land_on_the_winners(a, b, thread, network, monkeypatch):
    turn = a.open("First.")
    network.cut()
    for number in range(5):
        thread.step(turn, a.writing("lost", str(number)))
    # As for a process that was stopped just after it had looked at its claim.
    monkeypatch.setattr(type(turn._run.replica._claim), "is_held", True)
    with b.turn():
        network.mend()
        with pytest.raises(RewindError, match=r"has pushed to .* during this turn"):
            turn.close()


def test_an_outage_fails_the_turn_and_the_same_replica_can_go_on_with_all_of_it(a, b, thread, network):
    with pytest.raises(RewindError, match=r"not in the mirror|has run out"), a.turn() as turn:
        network.cut()
        thread.step(turn, a.writing("one", "1"))
    a.writes(two="2")
    with b.turn():
        assert b.files() == {"one": "1", "two": "2"}


def test_a_turn_reads_only_what_is_new(a, b, network, monkeypatch):
    for number in range(30):
        (a.workspace / f"folder{number}").mkdir()
        noise(a.workspace / f"folder{number}" / "data", 50_000)
    for number in range(3):
        a.writes(one=str(number))
        b.writes(two=str(number))
    a.writes(one="last")
    network.reads.clear()
    read, real = [], Objects.get
    monkeypatch.setattr(Objects, "get", lambda objects, ref: read.append(data := real(objects, ref)) or data)
    b.writes()
    assert sum(size for _, size in network.reads) < 50_000
    assert len({key for key, _ in network.reads if key.startswith("heads")}) <= 8
    assert max(map(len, read)) < 50_000


def test_what_gc_has_dropped_here_is_fetched_again(a, b, thread):
    a.writes()
    with b.open("Wait.") as turn, turn.tool(call := thread.call("edit")):
        b.writing("draft", "in no checkpoint")()
    thread.result(call)
    with thread.open("job", b.workspace, store=b.store, config=b.config) as turn:
        thread.step(turn, (b.workspace / "draft").unlink)
    agentrewind("gc", "--store", b.store)
    a.writes(again="in no checkpoint")
    with b.turn():
        assert b.files() == {"again": "in no checkpoint"}


def test_the_config_is_the_programs(a, b, config):
    a.config = config | {"checks": ["true"], "services": ["touch started; sleep 60"], "exclude": ["started"]}
    a.writes()
    b.writes()
    assert b.files() == {}
    assert saved_run("job", b.store).config == RewindConfig(**config)


def test_an_unsafe_mirror_is_refused(b, url, tmp_path):
    forgery = Forgery(url)
    forgery.add({b"../escaped": forgery.file()})
    forgery.write()
    with pytest.raises(RewindError, match="damaged or unsafe: a directory has the unsafe name"):
        b.open("Go.")
    assert run_names(b) == []


def test_a_root_outside_the_workspace_is_not_taken_from_the_mirror(b, url, tmp_path):
    forgery, outside = Forgery(url), tmp_path / "outside"
    outside.mkdir()
    forgery.run["workspace"] = str(b.workspace)
    others = [[bytes(outside), forgery.directory({b"planted": forgery.file()})]]
    forgery.add({}, others=others, worktree=bytes(outside))
    forgery.head["tips"] = {"checkpoint": [2, blake3(msgpack.packb([1.0, None, None, None])).digest()]}
    forgery.write()
    Run.open("job", b.workspace, b.store, b.config).close()
    with closing(Store(b.store)) as store, store.using():
        assert list(Snapshot.load(store.objects, History(store, "job").checkpoints[1].files).trees) == [b""]


def test_the_branch_of_a_shared_git_worktree_goes_back_past_another_replicas_turn(a, b, thread, tmp_path):
    def git(*words, directory=a.workspace):
        author = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *author, "-C", directory, *words], text=True)

    git("init", "-q", "main", directory=tmp_path)
    git("commit", "--allow-empty", "-m", "start", directory=tmp_path / "main")
    git("worktree", "add", "-q", a.workspace, directory=tmp_path / "main")
    b.workspace = a.workspace
    with a.turn() as turn:
        thread.step(turn, lambda: git("commit", "--allow-empty", "-m", "wrong"))
    with b.turn() as turn:
        thread.rewind(turn, 0)
    assert git("log", "--format=%s") == "start\n"


def test_a_command_takes_the_claim_and_refuses_a_copy_that_is_behind(a, b, thread):
    a.writes(one="1")
    b.writes(two="2")
    refused = agentrewind("rewind", "job", "0", "--store", a.store, check=False)
    assert "Another replica has gone on with job" in refused.stderr
    agentrewind("checkpoint", "job", "--store", a.store)
    agentrewind("rewind", "job", "1", "--store", a.store)
    with b.turn():
        assert b.files() == {"one": "1"}
        assert told(thread, "A rewind made from outside") == 1


def test_the_run_can_be_pulled_and_forked(a, b, url, there, tmp_path):
    a.writes(one="1")
    (a.workspace / "link").symlink_to(a.workspace / "one")
    a.writes()
    b.writes()
    there.pull(url)
    agentrewind("fork", "job", "2", "--to", tmp_path / "fork", "--name", "fork", "--store", there.store)
    assert (tmp_path / "fork" / "link").readlink() == tmp_path / "fork" / "one"
    assert not saved_run("fork", there.store).config.replicas


def test_without_replicas_the_model_and_the_log_are_told_once(a, b, thread, warnings):
    a.config = b.config = None
    b.workspace.mkdir(parents=True)
    a.writes(one="1")
    assert not warnings()
    b.writes(two="2", three="3")
    b.writes(four="4")
    assert told(thread, ELSEWHERE) == 1
    assert [ELSEWHERE in each for each in warnings()] == [True]
