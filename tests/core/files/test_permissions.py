"""Hazards that root never meets."""

import os
import pkgutil
import shutil
import signal
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import pytest

import agentrewind
from agentrewind import RewindError, Run
from agentrewind._sandbox.local import namespace
from tests.core.files.support import Agent, identities, round_trip, texts, write
from tests.core.past.support import require_namespaces
from tests.oracle import listing

NOBODY = 65534

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
needs_two_users = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's files")


@pytest.fixture
def workspace(monkeypatch):
    """Outside pytest's directory, which only its owner can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        path = Path(scratch).resolve() / "workspace"
        path.mkdir()
        if os.geteuid() == 0:
            for each in (path, path.parent):
                os.chown(each, NOBODY, NOBODY)
        monkeypatch.setenv("AGENTREWIND_STORE", str(path.with_name("store")))
        yield path


@pytest.fixture
def as_user(tmp_path):
    """Calls a function at once, in a child process that is not root."""
    # The user may be unable to read this Python, so whatever is loaded on first use is loaded now.
    for module in pkgutil.walk_packages(agentrewind.__path__, "agentrewind."):
        if module.name.startswith(("agentrewind._environment.files", "agentrewind._run")):
            import_module(module.name)
    write(tmp_path, {"warm/file": "x"})
    with Run.open("warm", tmp_path / "warm", tmp_path / "store", config={}) as run:
        run.rewind(run.checkpoint().id)

    def call(function):
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                if os.geteuid() == 0:
                    os.setgroups([])
                    os.setgid(NOBODY)
                    os.setuid(NOBODY)
                function()
                os.write(writing, b"passed")
            except BaseException:
                os.write(writing, traceback.format_exc().encode(errors="replace"))
            finally:
                os._exit(0)
        os.close(writing)
        try:
            with open(reading) as pipe:
                outcome = pipe.read()
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        if outcome != "passed":
            pytest.fail(outcome, pytrace=False)

    return call


def test_a_user_probes_on_a_scratch_copy_as_themselves(workspace, as_user):
    require_namespaces()

    @as_user
    def _():
        if obstacle := namespace.obstacle.__wrapped__():
            assert "unshare" in obstacle
            return
        write(workspace, {"file": "old", "shut/file": "x"} | {f"cache/{n}": "x" for n in range(300)})
        (workspace / "shut").chmod(0o500)
        with Run.open("run", workspace, config={"exclude": ["cache/"]}) as run:
            run.checkpoint()
            write(workspace, {"file": "new"})
            before = identities(workspace)
            seen = run.exec(0, "cat file cache/0; rm cache/0 file; id -u; touch shut/more 2>/dev/null")
            assert seen == (1, f"oldx{os.geteuid()}\n") and identities(workspace) == before
        assert not list(workspace.with_name("store").glob("scratch/*"))


def test_what_a_probe_in_place_makes_unreadable_goes_back_too(workspace, as_user):
    @as_user
    def _():
        write(workspace, {"file": "old", "dir/deep/file": "old"})
        with Run.open("run", workspace) as run:
            run.checkpoint()
            write(workspace, {"file": "new", "dir/deep/file": "new"})
            before = listing(workspace)
            run.exec(0, "mkdir litter; chmod 0 file litter dir/deep/file dir/deep; chmod 600 dir", in_place=True)
            assert listing(workspace) == before


def chmod(top, mode, *names):
    for name in names:
        (top / name).chmod(mode)


def test_changes_inside_read_only_directories(as_user, workspace, journal):
    @as_user
    def _():
        write(workspace, {"a/b/edited": "old", "a/b/deleted": "old"})
        chmod(workspace, 0o555, "a/b", "a", ".")
        with Run.open("test", workspace, config={"journal": journal}) as run, round_trip(run, workspace):
            chmod(workspace, 0o755, "a/b")
            write(workspace, {"a/b/edited": "new", "a/b/added": "new"})
            (workspace / "a/b/deleted").unlink()
            chmod(workspace, 0o555, "a/b")


def test_read_only_tree_comes_and_goes(as_user, workspace, journal):
    @as_user
    def _():
        with Run.open("test", workspace, config={"journal": journal}) as run, round_trip(run, workspace):
            write(workspace, {"module/deep/file": "x"})
            os.link(workspace / "module/deep/file", workspace / "module/twin")
            (workspace / "module/unsearchable").mkdir(0o400)
            chmod(workspace, 0o444, "module/deep/file")
            chmod(workspace, 0o555, "module/deep", "module")


def test_unreadable_paths_are_reported_and_left(as_user, workspace, journal):
    @as_user
    def _():
        with Run.open("test", workspace, config={"journal": journal}) as run:
            start = run.checkpoint()
            write(workspace, {"new/secret": "x", "new/plain": "x", "shut/file": "x", "unsearchable/file": "x"})
            chmod(workspace, 0, "new/secret", "shut")
            chmod(workspace, 0o400, "unsearchable")
            reasons = [f"{name} (unreadable: Permission denied)" for name in ("new/secret", "shut", "unsearchable")]
            assert list(run.checkpoint().uncaptured) == reasons
            assert ", ".join(reasons) in run.rewind(start.id).memory
        chmod(workspace, 0o700, "new/secret", "shut", "unsearchable")
        assert set(texts(workspace)) == {"new/secret", "shut/file", "unsearchable/file"}


def test_paths_are_saved_once_they_can_be_read(as_user, workspace, journal):
    @as_user
    def _():
        write(workspace, {"secret": "x", "shut/deep/file": "x"})
        chmod(workspace, 0, "secret", "shut")
        with Run.open("test", workspace, config={"journal": journal}) as run:
            run.checkpoint()
            chmod(workspace, 0o700, "secret", "shut")
            with round_trip(run, workspace):
                shutil.rmtree(workspace / "shut")
                (workspace / "secret").unlink()


@pytest.mark.parametrize("keep", [[], ["shut/kept"], ["shut/deep"]], ids=str)
@pytest.mark.parametrize("by", ["direct", "model"])
def test_directory_that_was_unreadable_then_is_not_emptied(as_user, workspace, keep, by):
    @as_user
    def _():
        files = {"shut/kept": "x", "shut/sibling": "x", "shut/deep/file": "x"}
        write(workspace, files)
        chmod(workspace, 0, "shut")
        with Agent(workspace) as agent:
            start = agent.checkpoint()
            with agent.acting():
                chmod(workspace, 0o700, "shut")
            write(workspace, {"shut/theirs": "x"})
            chmod(workspace, 0o750, "shut")
            assert agent.rewind(start, keep, by)["left"] == ["shut (unreadable: Permission denied)"]
        assert texts(workspace) == files | {"shut/theirs": "x"}


def test_unreadable_workspace_is_refused_until_it_is_put_right(as_user, workspace, journal):
    @as_user
    def _():
        write(workspace, {"file": "x"})
        with Run.open("test", workspace, config={"journal": journal}) as run:
            run.checkpoint()
            workspace.chmod(0)
            with pytest.raises(RewindError, match="unreadable"):
                run.checkpoint()
            workspace.chmod(0o700)
            with round_trip(run, workspace):
                (workspace / "file").unlink()


@needs_two_users
def test_another_users_directory_is_refused_before_anything_changes(as_user, workspace):
    (workspace / "roots").mkdir(0o755)

    @as_user
    def _():
        with Run.open("test", workspace) as run:
            run.checkpoint()
        write(workspace, {"mine": "x"})

    write(workspace, {"roots/file": "x"})
    chmod(workspace, 0o644, "roots/file")
    before = identities(workspace)

    @as_user
    def _():
        with Run.open("test", workspace) as run, pytest.raises(RewindError, match="roots belongs to another user"):
            run.rewind(0)

    assert identities(workspace) == before


@needs_two_users
def test_another_users_file_comes_back_as_ones_own(as_user, workspace):
    write(workspace, {"file": "root's"})
    os.link(workspace / "file", workspace / "twin")
    chmod(workspace, 0o644, "file")

    @as_user
    def _():
        with Run.open("test", workspace) as run:
            start = run.checkpoint()
            (workspace / "file").unlink()
            run.rewind(start.id)

    assert texts(workspace) == {"file": "root's", "twin": "root's"}
