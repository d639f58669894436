"""The report's arithmetic, on results that are made up."""

import json
import re

import pytest

from agentrewind_bench._episode.result import Result, Submission, Usage
from agentrewind_bench._episode.settings import Settings
from agentrewind_bench._report.plot import progress_at
from agentrewind_bench._sweep.folder import Folder
from tests.bench import scene

SETTINGS = dict.fromkeys(Settings.model_fields) | {
    "harness": "mini",
    "model": "made-up\x1b[2J",
    "review_model": "",
    "network": "none",
    "model_option": {},
    "config": {},
    "max_tokens": 1,
    "max_minutes": 1,
}


def submission(progress, tokens):
    return Submission(progress=progress, criterion=None, feedback="", log_excerpt="", tokens=tokens)


def result(task, strategy, repeat, progress):
    if progress is None:
        return Result(task=task, strategy=strategy, repeat=repeat, usage=Usage(output=10**6))
    outcome = {"ending": "passed" if progress == 1 else "stuck", "success": progress == 1, "progress": progress}
    spent = {"usage": Usage(uncached=1000 * repeat, cached=500), "submissions": [submission(progress, 900)]}
    return Result(task=task, strategy=strategy, repeat=repeat, **outcome, **spent)


def report(path, progress):
    """`progress` has a list of repeats for each strategy and task. None is an infrastructure error."""
    folder = Folder(path)
    with folder.claimed(Settings(**SETTINGS), {}):
        for strategy, tasks in progress.items():
            for task, repeats in tasks.items():
                for repeat, value in enumerate(repeats, 1):
                    folder.save(result(task, strategy, repeat, value), None)
    done = scene.here("bench", "report", path)
    assert done.exit_code == 0 and "\x1b" not in done.stdout, done.exception
    assert done.stdout.startswith((path / "report.md").read_text())
    assert (path / "report.png").read_bytes().startswith(b"\x89PNG")
    return json.loads((path / "report.json").read_text()), done.stdout


def test_tasks_weigh_the_same_and_errors_count_for_nothing(tmp_path):
    summary, text = report(
        tmp_path,
        {
            "continue": {"a": [1, 0.5, 0, 0.5], "b": [1, None], "c": [None]},
            "rewind": {"a": [1], "b": [0.5], "c": [1]},
        },
    )
    plain = summary["strategies"]["continue"]
    assert (plain["tasks"], plain["episodes"], plain["errors"]) == (2, 5, 2)
    # Task a has 1/4 and b has 1. A resample of two tasks is a twice, or b twice, a quarter of the time each.
    assert plain["success"] == {"mean": 0.625, "low": 0.25, "high": 1}
    assert plain["progress"]["mean"] == (0.5 + 1) / 2
    assert plain["uncached_tokens"]["mean"] == (2500 + 1000) / 2 and plain["output_tokens"]["mean"] == 0
    (difference,) = summary["differences"]
    assert (difference["strategy"], difference["against"], difference["tasks"]) == ("rewind", "continue", 2)
    assert {task: each["success"] for task, each in difference["by_task"].items()} == {"a": 0.75, "b": -1}
    assert difference["success"] == {"mean": -0.125, "low": -1, "high": 0.75}
    assert "62.5 (25.0 to 100.0)" in text and "-12.5 (-100.0 to +75.0)" in text and "left out (2)" in text


def test_a_clean_sweep_of_few_tasks_is_not_reported_as_certain(tmp_path):
    summary, _ = report(tmp_path, {"rewind": {task: [1] for task in "abcde"}, "continue": {"a": [None]}})
    # The lowest rate that gives five of five 2.5% of the time.
    assert summary["strategies"]["rewind"]["success"] == {"mean": 1, "low": pytest.approx(0.025**0.2), "high": 1}
    assert summary["differences"][0]["success"] == {"mean": None, "low": None, "high": None}


def test_the_strategy_with_all_tools_is_compared_with_the_papers(tmp_path):
    report(tmp_path, {"rewind": {"a": [0.5]}, "rewind-tools": {"a": [1]}})
    conceded = result("a", "rewind-tools", 2, 0.5).model_copy(update={"ending": "conceded", "bisections": 3})
    Folder(tmp_path).save(conceded, None)
    summary, text = report(tmp_path, {})
    (difference,) = summary["differences"]
    assert (difference["against"], difference["success"]["mean"]) == ("rewind", 0.5)
    assert re.search(r"\| rewind-tools \| 0.0 +\| 1.5 +\| 50.0 +\|", text)
    assert not summary["from_trap"] and "Episodes start from the untouched workspace." in text


def test_an_arm_is_compared_only_with_its_twin(tmp_path):
    summary, _ = report(tmp_path, {"paired-continue": {"a": [0, None]}, "paired-rewind": {"a": [0, 1]}})
    assert summary["differences"][0]["success"]["mean"] == 0


def test_the_curve_follows_the_latest_submission_and_not_the_best():
    episode = Result(task="a", strategy="continue", repeat=1, submissions=[submission(0.8, 10), submission(0.2, 30)])
    assert [progress_at(episode, tokens) for tokens in (9, 10, 29, 30, 99)] == [0, 0.8, 0.8, 0.2, 0.2]


def test_a_damaged_result_is_named(tmp_path):
    report(tmp_path, {"rewind": {"a": [1]}})
    (tmp_path / "episodes/a.rewind.1.json").write_text("{")
    assert "a.rewind.1.json is damaged" in scene.refusal("bench", "report", tmp_path)
