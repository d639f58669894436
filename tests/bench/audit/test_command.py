"""The flags, the defaults and what is shown."""

import subprocess
import sys

import pytest

from agentrewind import RewindError
from tests.bench.audit.support import GRID, SMALL, report, synthetic, text
from tests.command import agentrewind


def test_the_installed_command_prints_the_tables_and_ends_with_the_verdict(saved):
    lines = [" ".join(line.split()) for line in agentrewind("audit", saved(SMALL), *GRID).stdout.splitlines()]
    assert "50,000 0.5 60% 50.0% / 32,500 50.0% / 33,333 45.0% / 33,500" in lines
    assert lines[-1].startswith("Too little data: ")


def test_the_installed_command_fails_with_one_line_of_plain_text(saved):
    result = agentrewind("audit", saved("task,success\na,[red]\x1b[2J\x9b\n"), "--json", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith('row 2: success "[red]\\u001b[2J\\x9b" is not true, false, 1 or 0.\n')
    assert result.stderr.count("\n") == 1


def test_other_commands_do_not_pay_for_the_numeric_libraries():
    program = "import sys, agentrewind_bench._audit.command; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "polars", "sklearn", "matplotlib"}.intersection(loaded)


def test_the_chosen_flags_are_shown_and_give_the_same_figures_again(saved):
    path = saved(synthetic(30, signal=0.5))
    [flags] = [line.split(": ")[1].split() for line in text(path).splitlines() if line.startswith("Chosen")]
    chosen, given = report(path), report(path, *flags)
    assert (list(chosen["chosen"]), given["chosen"]) == (["landmark", "cap", "stop_below", "skip_below"], {})
    assert (chosen["replays"], chosen["skips"]) == (given["replays"], given["skips"])
    assert [each["stopped_share"] for each in chosen["replays"][:4]] == pytest.approx([0.1, 0.25, 0.5, 0.75], abs=0.05)
    assert "Give yours with --landmark" in chosen["notes"][0]


def test_the_default_landmark_falls_between_unscored_and_scored_attempts(saved):
    result = report(saved([row | {"score": None} if row["tokens"] < 40_000 else row for row in SMALL]))
    assert (result["landmark"], result["active_attempts"]) == (39_000, 3)


def test_a_yes_or_no_monitor_gets_a_threshold_that_stops_its_noes(saved):
    assert report(saved([row | {"score": int(row["success"])} for row in SMALL]))["chosen"]["stop_below"] == [1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--landmark=-1"], "--landmark must be from 0"),
        (["--cap=0"], "--cap must be from 1"),
        (["--landmark=500", "--cap=500"], "leaves nothing for a restart"),
        (["--stop-below=nan"], "--stop-below must be a finite number"),
        ([f"--stop-below={n}" for n in range(21)], "21 values, and the limit is 20"),
        (["--skip-below=0.5"], "needs a task_score column"),
        (["--strategy=rewind"], "is a file"),
        (["--plot=plot.txt"], "ends in one of .png"),
        (["--plot=absent/plot.png"], "no directory absent"),
    ],
)
def test_bad_flags(saved, flags, message):
    with pytest.raises(RewindError, match=message):
        text(saved(SMALL), *flags)


def test_the_plot_has_every_panel_and_the_verdict(saved, tmp_path):
    rows = [row | {"task": row["task"] + "$\\oops$"} for row in synthetic(30, signal=1)]
    result = report(saved(rows), *GRID, "--plot", tmp_path / "plot.svg")
    drawn = (tmp_path / "plot.svg").read_text()
    for label in (result["verdict"][:60], "Within task", "Gain over continuing", "picking tasks", "skipping", "50,000"):
        assert label in drawn


def test_one_attempt_still_gives_a_plot_and_a_verdict(saved, tmp_path):
    assert "Too little data" in text(saved(SMALL[:1]), "--landmark=90000", "--plot", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
