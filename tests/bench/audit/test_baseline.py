"""The monitor that is fitted from messages may use only what was known at the landmark."""

import json
import random
from pathlib import Path

import polars as pl
import pytest

from agentrewind_bench._audit.transcript import length, prefix_counts, running_counts
from tests.bench.audit.support import conversation, report, text

ROOT = Path(__file__).parents[3]
TAU = ROOT.parent / "shared/data/tau-airline.jsonl"
GOOD, BAD, LONG = "all 12 passed", "error: no cc!", "x" * 800
LANDMARK = "--landmark=100"


def attempts(outputs, tasks=30):
    """Each task has two successes and two failures."""
    return [
        {"task": f"t{task}", "success": success, "messages": conversation(*outputs(task, success))}
        for task in range(tasks)
        for success in (True, True, False, False)
    ]


def early_errors(task, success):
    return [GOOD if success else BAD] * (1 + task % 3) + [LONG]


def test_tokens_are_a_quarter_of_the_bytes_and_four_a_message():
    parts = [{"type": "text", "text": "\u00e9" * 4}, {"type": "image_url", "image_url": {"url": LONG}}]
    counts = running_counts([*conversation(BAD), {"role": "user", "content": parts}])
    # 14 bytes of request, 5 + 7 of call, 13 of output and 8 of text.
    assert length(counts) == (4 + 4) + (4 + 3) + (4 + 4) + (4 + 2)
    assert [prefix_counts(counts, landmark)[0] for landmark in (7, 22, 23)] == [0, 15, 23]


def test_it_finds_a_signal_before_the_landmark(saved):
    result = report(saved(attempts(early_errors)), LANDMARK)
    assert (result["monitor"], result["within_task_auc"], result["verdict_kind"]) == ("baseline", 1, "act")


def test_it_sees_neither_the_length_nor_the_message_that_crosses_the_landmark(saved):
    rows = attempts(lambda task, success: [GOOD, LONG] if success else [GOOD, BAD + LONG * 2, BAD, BAD])
    result = report(saved([row | {"tokens": 500 if row["success"] else 9_000} for row in rows]), LANDMARK)
    assert result["pooled_auc"] == result["within_task_auc"] == 0.5
    assert "The tokens column is unused" in result["notes"][0]


def test_it_never_learns_from_the_repository_that_it_scores(saved):
    # An error foretells failure in one repository and success in the other, which is smaller.
    rows = attempts(lambda task, success: [GOOD if success == (task < 24) else BAD, LONG])
    assert report(saved(rows), LANDMARK)["within_task_auc"] == 24 / 30
    grouped = [row | {"repository": "large" if int(row["task"][1:]) < 24 else "small"} for row in rows]
    assert report(saved(grouped), LANDMARK)["within_task_auc"] == 0


def test_one_repository_leaves_nothing_to_fit_on(saved):
    result = report(saved([row | {"repository": "only"} for row in attempts(early_errors)]), LANDMARK)
    assert (result["pooled_auc"], result["verdict_kind"]) == (None, "too_little_data")
    assert "holding out by repository" in result["notes"][-1]


def test_every_format_and_row_order_give_the_same_fit(saved, tmp_path):
    choose = random.Random(0).choices
    rows = attempts(lambda task, success: [*choose([GOOD, BAD], [1 + success, 1], k=3), LONG], tasks=10)
    expected = report(saved(rows), LANDMARK)
    as_text = pl.DataFrame([row | {"messages": json.dumps(row["messages"]), "score": None} for row in rows])
    assert report(saved(as_text.reverse().write_csv()), LANDMARK) == expected
    pl.read_ndjson(saved(rows)).write_parquet(tmp_path / "nested.parquet")
    assert report(tmp_path / "nested.parquet", LANDMARK) == expected


def test_given_scores_win_and_messages_then_give_only_the_lengths(saved):
    result = report(saved([row | {"score": 1 - row["success"]} for row in attempts(early_errors)]), LANDMARK)
    assert (result["monitor"], result["active_attempts"], result["pooled_auc"]) == ("score", 120, 0)


@pytest.mark.skipif(not TAU.exists(), reason="the τ-bench attempts are not beside the repository")
def test_the_docs_show_what_the_airline_attempts_give():
    assert text(TAU, "--landmark=2500") in (ROOT / "docs/audit.md").read_text()
