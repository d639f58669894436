"""What a rewind costs, and what it saves as the present."""

import pytest

from agentrewind import Run
from agentrewind._environment.files.files import Files
from agentrewind._store.store import Store
from tests.parts import Setting


@pytest.fixture
def setting(plug_in):
    return plug_in(Setting("setting"))


@pytest.fixture
def run(workspace, setting):
    with Run.open("job", workspace) as run:
        run.checkpoint(["old"])
        yield run


def test_it_takes_one_full_scan_and_two_commits(run, workspace, monkeypatch):
    scans, commits, capture, commit = [], [], Files.capture, Store.commit
    (workspace / "new").touch()
    monkeypatch.setattr("agentrewind._run.rewind._SECONDS_OF_A_SLOW_CHECK", 600)
    monkeypatch.setattr(Files, "capture", lambda self, **how: scans.append(how["full"]) or capture(self, **how))
    monkeypatch.setattr(Store, "commit", lambda self, **how: commits.append(how["durable"]) or commit(self, **how))
    run.rewind(0)
    assert (scans, commits) == ([True, False], [True, False])


@pytest.mark.parametrize("changed", ["a file", "a part"])
def test_a_present_that_was_given_no_context_has_none(run, workspace, setting, changed):
    if changed == "a file":
        (workspace / "new").touch()
    else:
        setting.state = "new"
    assert run.rewind(0).context == ["old"]
    assert run.undo().context is None
    assert run.undo().context == ["old"]
