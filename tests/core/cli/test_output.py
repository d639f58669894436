import json
import os
import subprocess

import pytest

from agentrewind import Run
from tests.command import COMMAND
from tests.core.cli.forked import agentrewind

# Sets the terminal's title, clears its screen, and reverses the text that follows.
ESCAPES = "\x1b]0;title\x07\x9b2J\r\u202e"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("log jbo", "There is no run called jbo"),
        ("show job 7", "0 to 1"),
        ("rewind job 7", "0 to 1"),
        ("undo job", "no rewind to undo"),
        ("checkpoint new", "--workspace"),
        ("checkpoint job --config missing.yaml", "missing.yaml"),
        ("runs --store mis\ntyped", "no store"),
        ("gc --max-size 20", "unit"),
        ("gc --max-size 20.GB", "unit"),
        ("gc --older-than 30", "30d"),
        ("gc job jbo", "no run called jbo"),
    ],
)
def test_a_failure_is_one_line_on_stderr_and_changes_nothing(job, workspace, tmp_path, command, cause):
    result = agentrewind(*command.split(" "), "--json", check=False, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("agentrewind: ") and cause in line
    assert {path.name for path in tmp_path.iterdir()} == {"store", "workspace"}
    with Run.open("job", workspace) as run:
        assert len(run.checkpoints()) == 2


def test_escape_codes_in_names_labels_lessons_and_contents_stay_text(tmp_path):
    (workspace := tmp_path / f"work{ESCAPES}").mkdir()
    with Run.open("job", workspace) as run:
        run.checkpoint()
        (workspace / f"name{ESCAPES}\udcff").write_text(f"content{ESCAPES}")
        os.mkfifo(workspace / f"fifo{ESCAPES}")
        run.checkpoint([f"context{ESCAPES}"], label=f"label{ESCAPES}\udcff")
        run.rewind(0, lesson=f"lesson{ESCAPES}\udcff")
    commands = ["runs", "log job", "show job 1", "diff job 0 1", "undo job --dry-run", "undo job", f"log {ESCAPES}"]
    for command in [*commands, "checkpoint job"]:
        result = agentrewind(*command.split(" "), check=False)
        text = result.stdout + result.stderr
        assert "title" in text and not set(text) & set("\x1b\x07\x9b\r\u202e"), command
    (rewind, _) = json.loads(agentrewind("log", "job", "--json").stdout)["rewinds"]
    assert rewind["lesson"] == f"lesson{ESCAPES}\udcff"


def test_a_reader_that_stops_early_causes_no_error_message(workspace):
    with Run.open("job", workspace) as run:
        run.checkpoint(list(range(100_000)))
    with subprocess.Popen([COMMAND, "show", "job"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
