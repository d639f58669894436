import os
import shlex
import stat
import subprocess
import time
from pathlib import Path

import pytest

from agentrewind import Run
from tests.command import COMMAND
from tests.command import agentrewind as installed
from tests.core.cli.forked import agentrewind
from tests.core.view.runs import Data, data


@pytest.fixture
def job(workspace):
    with Run.open("job", workspace) as run:
        run.checkpoint(["first"])


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Where a stand-in for the browser notes what it was given. Like a real one, it outlasts the command."""
    browser, note = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > {note}.new\nmv {note}.new {note}\nsleep 2\nrm {note}\n')
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))
    monkeypatch.setenv("SSH_CONNECTION", "remote")
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    return note


def test_a_live_runs_page_is_private_and_leaves_no_trace_in_the_workspace(workspace, store):
    with Run.open("../job", workspace) as run:
        run.checkpoint()
        path = Path(installed("view", "../job", "--no-open", cwd=workspace, umask=0).stdout.strip())
    assert path.parent == store / "views" and not any(workspace.iterdir())
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert Data(path.read_text()).run["state"] == "live"


def test_the_browser_is_opened_only_on_a_display_and_is_not_waited_for(job, opened, monkeypatch):
    assert "no display" in agentrewind("view", "job").stderr
    monkeypatch.setenv("DISPLAY", ":none")
    monkeypatch.delenv("SSH_CONNECTION")
    agentrewind("view", "job", "--no-open")
    assert not opened.exists()
    path = Path(agentrewind("view", "job").stdout.strip())
    deadline = time.monotonic() + 20
    while not opened.exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    assert opened.read_text().strip() == path.as_uri()


def test_output_replaces_an_earlier_page_and_makes_it_private_again(job, tmp_path):
    agentrewind("view", "job", "--no-open", "--output", "page.html", cwd=tmp_path)
    (page := tmp_path / "page.html").chmod(0o644)
    agentrewind("view", "job", "--no-open", "--output", page, "--secrets")
    assert stat.S_IMODE(page.stat().st_mode) == 0o600 and "includes secrets" in page.read_text()


@pytest.mark.parametrize(
    ("output", "cause"),
    [("notes", "not a page"), ("fifo", "not a page"), ("workspace", "is a directory"), ("no/page", "no directory")],
)
def test_a_bad_output_is_refused_and_nothing_is_lost(job, tmp_path, output, cause):
    (tmp_path / "notes").write_text("mine")
    os.mkfifo(tmp_path / "fifo")
    result = agentrewind("view", "job", "--no-open", "--output", output, check=False, cwd=tmp_path)
    assert result.returncode == 1 and cause in result.stderr
    assert (tmp_path / "notes").read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {"notes", "fifo", "store", "workspace"}


@pytest.mark.parametrize(("name", "directory"), [("it's $(touch ran)", "my store"), ("--job", "new\nline'\udcff")])
def test_the_offered_command_rewinds_when_pasted_into_a_shell(workspace, tmp_path, name, directory):
    with Run.open(name, workspace, store := tmp_path / directory) as run:
        run.checkpoint()
    (workspace / "new").touch()
    command = "0".join(data(name, store).run["command"]).replace("agentrewind", shlex.quote(COMMAND), 1)
    subprocess.run(["bash", "-c", command], check=True, cwd=workspace, capture_output=True)
    assert not any(workspace.iterdir())


def test_a_page_goes_when_its_run_is_dropped(job, store):
    agentrewind("view", "job", "--no-open")
    (page,) = store.glob("views/*")
    agentrewind("gc", "job")
    assert not page.exists()
