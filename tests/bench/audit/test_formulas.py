"""The figures, against arithmetic that a reader can check."""

import random
from statistics import mean

import pytest
from pytest import approx

from tests.bench.audit.support import GRID, SMALL, report, synthetic


def outcome(policy):
    return policy["solve_rate"], policy["mean_tokens"]


def test_auc_counts_only_active_attempts_and_ties_as_half(saved):
    result = report(saved(SMALL), *GRID)
    # The failures score .2, .3 and .5. Of the active successes, .9 beats 3, .3 beats 1 and ties 1, and .57 beats 3.
    assert result["pooled_auc"] == approx((3 + 1.5 + 3) / 9)
    # Task a has one pair, won. Task b has two, one tied and one lost. The mean of the tasks' AUCs would be .625.
    assert result["within_task_auc"] == approx((1 + 0.5 + 0) / 3)
    assert (result["attempts"], result["active_attempts"], result["replayed_attempts"]) == (7, 6, 6)


def test_replay_and_its_decomposition(saved):
    [replay] = report(saved(SMALL), *GRID)["replays"]
    # In thousands of tokens. N = 6, without task c. A restart has 50 - 10 = 40 left, so b1 is too long for one.
    #       C  cost   G    restart's cost        v = G - C   stopped
    #  a1   1   30   1/2   10 + (40 + 10)/2 = 35   -1/2
    #  a2   0   50    1    10 + (30 + 10)/2 = 30     1         yes
    #  a3   1   10   not active
    #  b1   1   45    0    10 + (20 + 40)/2 = 40    -1         yes
    #  b2   0   20    0    10 + (40 + 40)/2 = 50     0         yes
    #  b3   0   40    0    10 + (40 + 20)/2 = 40     0         no: .5 is not below .5
    assert (replay["cap"], replay["threshold"], replay["stopped_share"]) == (50_000, 0.5, approx(3 / 5))
    assert outcome(replay["continue"]) == approx((3 / 6, 195_000 / 6))
    assert outcome(replay["learned"]) == approx(((3 + 1 - 1 + 0) / 6, (195 - 20 - 5 + 30) * 1000 / 6))
    assert outcome(replay["random"]) == approx(((3 + 0.6 * -0.5) / 6, (195 + 0.6 * (5 - 20 - 5 + 30 + 0)) * 1000 / 6))
    # D is (-.6, .4) on a and (.4, .4, -.6) on b, with means -.1 and 1/15. The means of v are 1/4 and -1/3.
    assert replay["between"] == approx((2 * -0.1 / 4 + 3 / 15 * -1 / 3) / 6)
    assert replay["within"] == approx(((0.5 * 0.75) * 2 + (1 / 3 * -2 / 3 + 1 / 3 * 1 / 3 + -2 / 3 * 1 / 3)) / 6)
    assert replay["learned_minus_continue"] == 0
    assert replay["learned_minus_random"] == approx(replay["between"] + replay["within"])


def test_skipping_covers_every_attempt_and_matches_the_random_share(saved):
    rows = [row | {"task_score": {"a": 0.8, "b": 0.2, "c": 0.4}[row["task"]]} for row in SMALL]
    [skip] = report(saved(rows), *GRID, "--skip-below", 0.4)["skips"]
    # All seven solve 4 for 220 thousand. Skipping b gives up 1 and saves 105. Random keeps 4/7 of both.
    assert skip["stopped_share"] == approx(3 / 7)
    assert outcome(skip["continue"]) == approx((4 / 7, 220_000 / 7))
    assert outcome(skip["learned"]) == approx((3 / 7, 115_000 / 7))
    assert outcome(skip["random"]) == approx((4 / 7 * 4 / 7, 4 / 7 * 220_000 / 7))
    assert skip["learned_minus_random"] == approx(3 / 7 - 16 / 49)


def by_definition(rows, landmark, cap, threshold):
    """The learned solve rate, and the parts between and within tasks, one attempt at a time."""
    tasks = [[row for row in rows if row["task"] == name] for name in {row["task"] for row in rows}]
    tasks = [task for task in tasks if len(task) > 1]
    total = sum(map(len, tasks))
    share = mean(row["score"] < threshold for task in tasks for row in task if row["tokens"] > landmark)

    def earns(row, budget):
        return int(row["success"] and row["tokens"] <= budget)

    solved = sum(earns(row, cap) for task in tasks for row in task)
    between = within = 0
    for task in tasks:
        if active := [row for row in task if row["tokens"] > landmark]:
            d = [(row["score"] < threshold) - share for row in active]
            v = [mean(earns(o, cap - landmark) for o in task if o is not row) - earns(row, cap) for row in active]
            solved += sum(gain for row, gain in zip(active, v, strict=True) if row["score"] < threshold)
            between += len(active) * mean(d) * mean(v)
            within += sum((x - mean(d)) * (y - mean(v)) for x, y in zip(d, v, strict=True))
    return solved / total, between / total, within / total


def test_a_whole_grid_agrees_with_the_definitions_on_uneven_tasks_with_ties(saved):
    rows = [row | {"score": round(row["score"], 1)} for row in random.Random(0).sample(synthetic(25, signal=0.3), 65)]
    grid = ["--cap=60000", "--cap=35000", "--stop-below=0.7", "--stop-below=0.3", "--stop-below=0.3", "--stop-below=9"]
    result = report(saved(rows), "--landmark=20000", *grid)
    settings = [(cap, threshold) for cap in (35_000, 60_000) for threshold in (0.3, 0.7, 9)]
    assert [(replay["cap"], replay["threshold"]) for replay in result["replays"]] == settings
    for replay, setting in zip(result["replays"], settings, strict=True):
        found = replay["learned"]["solve_rate"], replay["between"], replay["within"]
        assert found == approx(by_definition(rows, 20_000, *setting), abs=1e-9)

    active = [row for row in rows if row["tokens"] > 20_000]
    pairs = [(good, bad) for good in active for bad in active if good["success"] and not bad["success"]]
    wins = [((good["score"] > bad["score"]) + (good["score"] >= bad["score"])) / 2 for good, bad in pairs]
    assert result["pooled_auc"] == approx(mean(wins))
    same_task = [win for win, (good, bad) in zip(wins, pairs, strict=True) if good["task"] == bad["task"]]
    assert result["within_task_auc"] == approx(mean(same_task))


def test_intervals_resample_tasks_so_copies_of_attempts_do_not_narrow_them(saved):
    rows = synthetic(30, signal=0.2)
    once, often = report(saved(rows), *GRID), report(saved(rows * 10), *GRID)
    for key in ("pooled_auc", "within_task_auc"):
        low, high = once[f"{key}_interval"]
        assert low < once[key] < high
        assert often[f"{key}_interval"] == approx([low, high])


def test_an_interval_has_the_width_that_theory_gives(saved):
    rows = [{"task": n, "success": n % 2, "tokens": 20_000, "score": 1} for n in range(400)] * 2
    [replay] = report(saved(rows), *GRID)["replays"]
    # Half of 400 tasks are solved: 1.96 * sqrt(.5 * .5 / 400) = .049.
    assert replay["continue"]["solve_rate_interval"] == approx([0.5 - 0.049, 0.5 + 0.049], abs=0.006)


def test_row_order_changes_nothing(saved):
    rows = synthetic(30, signal=0.2)
    assert report(saved(rows)) == report(saved(random.Random(0).sample(rows, len(rows))))


@pytest.mark.parametrize(
    ("rows", "pooled", "solve_rate"),
    [(SMALL[:1], None, None), ([SMALL[0], SMALL[4]], 1, None), ([SMALL[0], SMALL[2]], None, 1)],
)
def test_an_undefined_figure_is_null(saved, rows, pooled, solve_rate):
    result = report(saved(rows), *GRID)
    assert (result["pooled_auc"], result["within_task_auc"], result["within_task_auc_interval"]) == (pooled, None, None)
    assert result["replays"][0]["learned"]["solve_rate"] == solve_rate
    assert result["replays"][0]["learned"]["solve_rate_interval"] is None
