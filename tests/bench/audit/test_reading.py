"""Every form of a file gives the same report, or a message that names the row and the cause."""

import json
import os
import re

import polars as pl
import pytest

from agentrewind import RewindError
from agentrewind_bench._audit.limits import MAX_FILE_BYTES
from agentrewind_bench._audit.reading import rows
from tests.bench.audit.support import GRID, SMALL, conversation, report, text, write_lines

CSV = pl.DataFrame(SMALL).write_csv()
HEADER = "task,success,tokens,score\n"
GERMAN = CSV.replace(",", ";").replace(".", ",").replace("true", "WAHR").replace("false", "FALSCH")
SAME = {
    "plain": CSV,
    "excel": "\ufeff" + CSV.replace("\n", "\r\n").replace("true", "TRUE").replace("false", "FALSE"),
    "old mac": CSV.replace("\n", "\r"),
    "tabs": CSV.replace(",", "\t"),
    "spaces": CSV.replace(",", " , "),
    "titles": 'sep=,\n"Success, by task",,\ntask,all\n\n' + CSV,
    "header case": CSV.replace(HEADER, "Task , SUCCESS,Tokens,Score\n"),
    "blank rows": CSV.replace("\nb", "\n,,,\n \n\nb") + ",,,\n",
    "other columns": "".join(f"x,{line},\n" for line in CSV.splitlines()),
    "ones and zeros": CSV.replace("true", "1").replace("false", "0.0"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("000;", ".000;"),
    "thousands spaces": GERMAN.replace("000;", "\u202f000,00;"),
    "thousands commas": re.sub(r"(\d+)000,", r'"\1,000",', CSV),
    "exponents": CSV.replace("000,", "E+03,"),
    "percentages": re.sub(r"0\.\d+", lambda score: f"{float(score[0]):.0%}", CSV),
    "no score where none is needed": CSV.replace("10000,0.1", "10000,#N/A"),
}
# A score that equals a threshold shows the smallest error in reading it.
FINE_GRID = (*GRID, "--stop-below", 0.9, "--stop-below", 0.3)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return report(write_lines(tmp_path_factory.mktemp("audit") / "small.jsonl", SMALL), *FINE_GRID)


@pytest.mark.parametrize("form", SAME)
def test_csv_as_spreadsheets_save_it(saved, expected, form):
    assert report(saved(SAME[form]), *FINE_GRID) == expected


def test_json_lines_from_windows_with_text_for_values(saved, expected):
    lines = [json.dumps({key.title(): str(value) for key, value in row.items()}) for row in SMALL]
    assert report(saved("\ufeff" + "\r\n\r\n".join(lines), ".JSONL"), *FINE_GRID) == expected


@pytest.mark.parametrize("score_type", [pl.Float64, pl.Float32, pl.Decimal(5, 2)])
def test_parquet(tmp_path, expected, score_type):
    path = tmp_path / "runs [1].parquet"
    pl.DataFrame(SMALL).cast({"score": score_type, "task": pl.Categorical, "success": pl.Int8}).write_parquet(path)
    assert report(path, *FINE_GRID) == expected


def test_task_ids_are_text(saved):
    result = report(saved(HEADER + "007,1,5,1\n7,1,5,1\nNA,1,5,1\ncaf\u00e9,1,5,1\ncafe\u0301,1,5,1\n"))
    assert result["tasks"] == 4
    assert '"007" and "7" count as different tasks.' in result["notes"]


def test_attempts_without_an_outcome_are_left_out_and_counted(saved, expected):
    path = saved([*SMALL, {"task": "a", "success": None}])
    assert report(path, *FINE_GRID) == expected | {"left_out": 1}
    assert "Left out as infrastructure errors: 1." in text(path, *GRID)


def small_with(**cells):
    return [SMALL[0], SMALL[1] | cells]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header that names task and success"),
        (HEADER, "has no attempts"),
        ("Title\ntask,passed\n", "row 2: the header has no success column"),
        ("task,success,Score,score\n", "row 1: score is given twice"),
        ("task,success,tokens\na,1,5\n", "row 2: there is neither score nor messages"),
        ("task,success,score\na,1,5\n", "row 2: there is neither tokens nor messages"),
        (CSV + "Total,,230000,\n", "row 9: success is empty"),
        (HEADER + '"a\nb",1,5,1\n\na,maybe,5,1\n', 'row 4: success "maybe" is not'),
        (HEADER + "a,0.5,5,1\n", 'row 2: success "0.5" is not'),
        (HEADER + " ,1,5,1\n", "row 2: task is missing"),
        (HEADER + "1.23457E+17,1,5,1\n", "row 2: task .* a spreadsheet rounded"),
        (HEADER + "a,1,5,0,75\n", "row 2: more cells than the header"),
        (HEADER + 'a,1,5,1\n"b,1,5,1\nc,1,5,1\n', "row 3: not valid CSV"),
        (HEADER + "a,1,-5,1\n", 'row 2: tokens "-5" is not a whole number'),
        (HEADER + "a,1,12.5,1\n", 'row 2: tokens "12.5" is not a whole number'),
        (HEADER + "a,1,5,#DIV/0!\n", 'row 2: score "#DIV/0!" is not a finite number'),
        (HEADER + "a,1,5,1\na,1,,1\n", "row 3: tokens is missing"),
        (HEADER + "a,1,5,1\na,1,20000\n", "row 3: score is missing, though the attempt ran past"),
        (HEADER + "a,1,31.000,1\n", 'row 2: tokens "31.000" could be 31 or 31000'),
        (HEADER + 'a,1,5,"1,234"\n', 'row 2: score "1,234" could be 1234 or 1.234'),
        (HEADER + 'a,1,5,0.5\na,1,5,"0,5"\n', "row 3: .* only a decimal comma, but .* row 2: .* only a decimal point"),
        (HEADER + "a,1,5,40%\na,1,5,35\n", 'row 3: score "35" has no % sign'),
        ((HEADER + "caf\u00e9,1,5,1\n").encode("cp1252"), "line 2: not UTF-8"),
        (CSV.encode("utf-16"), "line 1: not UTF-8"),
        ("task,success,messages\na,1,[{'role': 'user'}]\n", "row 2: messages is not valid JSON"),
        pytest.param('task,success,messages\na,1,"[""' + "x" * 32_765 + '"\n', "cuts a cell at 32,767", id="cut"),
        ([SMALL[0], [1]], "line 2: not a JSON object"),
        ([{"task": "a"}], "line 1: success is missing"),
        ([{"task": "a", "success": None}], "success is null, an infrastructure error, in all 1"),
        (small_with(task=["a"]), "line 2: task .* is neither text nor a whole number"),
        (small_with(score=float("inf")), "line 2: score Infinity is not a finite number"),
        (small_with(score=True), "line 2: score true is not a finite number"),
        (small_with(tokens=10**400), "line 2: tokens .* is not a whole number"),
        (small_with(task_score=0.5), "line 1: task_score is missing"),
        ([row | {"task_score": row["score"]} for row in SMALL], 'line 2: task "a" has another task_score at .* line 1'),
        ([{"task": "a", "success": 1, "messages": [{"type": "human"}]}], "line 1: message 1 needs a role"),
        ([{"task": "a", "success": 1, "messages": {"role": "user"}}], "line 1: messages must be a list"),
        ([{"task": "a", "success": 1, "messages": [{"role": "user", "content": 5}]}], "message 1 has content that"),
        ([{"task": "a", "success": 1, "messages": [{"role": "user", "tool_calls": [1]}]}], "message 1 has a tool call"),
        ([{"task": "a", "success": 1, "messages": [], "repository": name} for name in "xy"], "another repository"),
    ],
)
def test_bad_input_names_the_row_and_the_cause(saved, content, message):
    with pytest.raises(RewindError, match=message):
        report(saved(content), *GRID)


@pytest.mark.parametrize(
    ("suffix", "message"),
    [(".jsonl", "line 1: not valid JSON"), (".parquet", "not readable as Parquet"), (".xlsx", "unknown format")],
)
def test_a_file_that_is_not_what_its_name_says(saved, suffix, message):
    with pytest.raises(RewindError, match=message):
        report(saved(CSV, suffix))


def test_a_huge_file_is_refused_unread(saved):
    path = saved("")
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(RewindError, match="over 2 GB"):
        report(path)


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ATTEMPTS", "more than 6 attempts"), ("MAX_ROW_CHARACTERS", "line 1: longer than 6")]
)
@pytest.mark.parametrize("content", [["never read", *SMALL], CSV.replace("true", "never read")], ids=["jsonl", "csv"])
def test_a_limit_is_checked_before_any_cell(saved, monkeypatch, limit, message, content):
    monkeypatch.setattr(rows, limit, 6)
    with pytest.raises(RewindError, match=message):
        report(saved(content))


@pytest.fixture
def bench_run(tmp_path):
    (tmp_path / "episodes").mkdir()
    episodes = [("continue", True), ("continue", False), ("continue", None), ("rewind", True)]
    for number, (strategy, success) in enumerate(episodes):
        episode = {"task": "a", "strategy": strategy, "success": success, "messages": conversation("ok")}
        (tmp_path / f"episodes/{number}.json").write_text(json.dumps(episode | {"tokens": {}, "score": 1}, indent=2))
    return tmp_path


def test_a_bench_run_is_audited_one_strategy_at_a_time(bench_run):
    result = report(bench_run)
    assert (result["attempts"], result["left_out"], result["monitor"]) == (2, 1, "baseline")
    assert result["verdict_kind"] == "too_little_data"
    result = report(bench_run, "--strategy=rewind")
    assert (result["attempts"], result["left_out"]) == (1, 0)


def test_a_bench_run_that_cannot_be_audited(bench_run):
    with pytest.raises(RewindError, match=r'no episodes of "restart"\. Give --strategy one of: continue, rewind'):
        report(bench_run, "--strategy=restart")
    with pytest.raises(RewindError, match="has no episodes/"):
        report(bench_run / "episodes")
    (bench_run / "episodes/1.json").write_text('{"task": ')
    with pytest.raises(RewindError, match=r"1\.json: not valid JSON"):
        report(bench_run)
