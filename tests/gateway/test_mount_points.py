"""Codex's sandbox makes empty directories in the workspace, which may also be the user's own."""

import shutil

import pytest

from agentrewind_gateway._session import Session
from tests.command import in_process
from tests.core.files.support import git
from tests.gateway.support import heard, names, only
from tests.script import rewind, sh

pytestmark = only("chat")


@pytest.fixture
def talker(start, monkeypatch):
    begin = Session.__init__

    def as_under_codex(self, settings, started, launch, token):
        launch.mount_points = (".agents", ".git")
        begin(self, settings, started, launch, token)

    monkeypatch.setattr(Session, "__init__", as_under_codex)
    return start().talker()


def test_what_the_agent_deleted_comes_back_after_a_person_has_deleted_the_rest(talker, model, workspace):
    (directory := workspace / ".agents").mkdir()
    (directory / "a").touch()
    (directory / "b").touch()
    model.script = [sh("rm .agents/b"), "Done.", rewind(0), "Done."]
    talker.work("Go.", workspace)
    (directory / "a").unlink()
    talker.work("That was wrong.", workspace)
    assert names(directory) == ["b"] and "and kept: .agents/a" in heard(model)


@pytest.mark.parametrize("name", [".agents", ".git"])
def test_one_that_a_person_has_removed_stays_away(talker, model, workspace, name):
    git(workspace, "init", "-q")
    (workspace / ".agents").mkdir()
    (workspace / ".agents/a").touch()
    model.script = [sh("touch x; git add x"), "Done.", rewind(0), "Done."]
    talker.work("Go.", workspace)
    shutil.rmtree(workspace / name)
    talker.work("That was wrong.", workspace)
    assert {*names(workspace)} == {".agents", ".git"} - {name}


def test_one_that_a_person_has_made_again_keeps_their_mode(talker, model, workspace):
    (directory := workspace / ".agents").mkdir(0o755)
    (directory / "a").touch()
    model.script = [sh("rm -r .agents"), "Done.", rewind(0), "Done."]
    talker.work("Go.", workspace)
    directory.mkdir(0o700)
    (directory / "mine").touch()
    talker.work("That was wrong.", workspace)
    assert (names(directory), directory.stat().st_mode & 0o777) == (["a", "mine"], 0o700)


def test_an_empty_one_in_the_place_of_a_link_is_not_a_persons_change(talker, model, workspace):
    (workspace / ".agents").symlink_to("elsewhere")
    model.script = [sh("rm .agents; mkdir .agents"), "Done."]
    talker.work("Go.", workspace)
    in_process("rewind", "run", 0, "--keep-mine")
    assert (workspace / ".agents").is_symlink()
    in_process("undo", "run")
    assert names(workspace / ".agents") == []
