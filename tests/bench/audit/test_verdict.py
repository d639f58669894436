"""Data whose truth is known, and the sentence that it earns."""

import re

import pytest

from tests.bench.audit.support import GRID, SMALL, report, synthetic


def test_a_planted_signal_is_worth_acting_on(saved):
    result = report(saved(synthetic(150, signal=0.8)), "--landmark=10000")
    assert result["verdict_kind"] == "act"
    assert result["verdict"].startswith("Act on the monitor: at a cap of ")
    assert result["within_task_auc_interval"][0] > 0.9
    best = max(result["replays"], key=lambda replay: replay["learned_minus_continue"])
    assert best["within"] > 0.1 > abs(best["between"])


def test_difficulty_alone_ranks_well_but_pays_only_for_skipping(saved):
    result = report(saved(synthetic(1_500, signal=0)), "--landmark=10000")
    assert result["pooled_auc_interval"][0] > 0.75
    low, high = result["within_task_auc_interval"]
    assert low < 0.5 < high
    assert result["verdict_kind"] == "continue"
    assert all(skip["learned_minus_random_interval"][0] > 0 for skip in result["skips"])


def test_the_best_of_many_settings_is_not_taken_for_a_win(saved):
    flags = ["--landmark=10000", "--cap=50000"]
    grid = [f"--stop-below={step / 20}" for step in range(1, 20)]
    # A seed on which noise makes a setting look like a win when it is tried alone.
    noise = saved(synthetic(60, signal=0, seed=2))
    result = report(noise, *flags, *grid)
    best = max(result["replays"], key=lambda replay: replay["learned_minus_continue_interval"][0])
    assert report(noise, *flags, f"--stop-below={best['threshold']}")["verdict_kind"] == "act"
    assert result["verdict_kind"] == "too_little_data"
    assert "is not ruled out" in result["verdict"]


def test_restarts_that_pay_without_the_monitor_are_not_credited_to_it(saved):
    # Successes end before the landmark, so any restart is good and the scores add nothing.
    rows = [row | {"tokens": 5_000} if row["success"] else row for row in synthetic(60, signal=0)]
    rows = [row | {"score": number * 0.618 % 1} for number, row in enumerate(rows)]
    assert report(saved(rows), *GRID)["verdict_kind"] == "restart_blindly"


def test_a_perfect_monitor_is_useless_when_the_cap_leaves_no_room(saved):
    result = report(saved(synthetic(60, signal=1)), "--landmark=10000", "--cap=20000", "--stop-below=0.5")
    assert result["within_task_auc"] == 1
    assert result["verdict"] == "Keep continuing: restarting on the monitor solves no more in any setting tried."


def fixed_outcomes(tasks):
    return [{"task": n, "success": n % 2, "tokens": 20_000, "score": n % 2} for n in range(tasks)] * 2


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (SMALL, "needs 20 tasks .* this has 2"),
        (synthetic(3, signal=1, each=100), "needs 20 tasks .* this has 3"),
        (synthetic(40, signal=1, each=1), "needs 20 tasks .* this has 0"),
        (fixed_outcomes(30), "needs 10 tasks with both .* this has 0"),
        ([row | {"score": 75} for row in synthetic(30, signal=1)], "no threshold stops any attempt"),
    ],
)
def test_too_little_data_says_what_is_short(saved, rows, reason):
    assert re.match(f"Too little data: .*{reason}", report(saved(rows), *GRID)["verdict"])


def test_many_tasks_that_always_end_the_same_way_are_enough_to_continue(saved):
    assert report(saved(fixed_outcomes(500)), *GRID)["verdict_kind"] == "continue"
