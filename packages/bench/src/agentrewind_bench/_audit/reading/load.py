"""Checks the rows against each other, and puts them in an order that the file's order cannot change."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from agentrewind import RewindError
from agentrewind_bench._audit.attempts import Attempts, Flags, Floats, Integers
from agentrewind_bench._audit.reading.cells import read_messages, read_name, read_success
from agentrewind_bench._audit.reading.formats import read_rows
from agentrewind_bench._audit.reading.numbers import is_absent, read_numbers
from agentrewind_bench._audit.reading.rows import Row, quoted
from agentrewind_bench._audit.transcript import length

_LEADING_ZEROS = re.compile(r"^0+(?=\d+$)")


class _Attempt(NamedTuple):
    """Its numbers are still as written, since reading them takes the whole file."""

    place: str
    task: str
    success: bool
    repository: str
    counts: Integers | None
    tokens: Any
    score: Any
    task_score: Any


def load(path: Path, strategy: str | None) -> Attempts:
    read, left_out = _read_attempts(path, strategy)
    places = [each.place for each in read]
    written = {name: [getattr(each, name) for each in read] for name in ("tokens", "score", "task_score")}
    tokens, score, task_score = read_numbers(written, places).values()
    task = _numbered([each.task for each in read])
    success = np.array([each.success for each in read])
    notes = _similar_names({each.task for each in read})

    scored = not np.isnan(score).all()
    counts = [each.counts for each in read if each.counts is not None]
    if scored and not np.isnan(tokens).all():
        _refuse(np.isnan(tokens), places, "tokens is missing")
    else:
        lacking = "tokens" if scored else "score"
        _refuse(np.array([each.counts is None for each in read]), places, f"there is neither {lacking} nor messages")
        ignored = "" if np.isnan(tokens).all() else " The tokens column is unused, as it cannot place the landmark."
        notes.append(f"Lengths are estimated from the messages.{ignored}")
        tokens = np.array([length(each) for each in counts], dtype=np.float64)

    has_task_score = not np.isnan(task_score).all()
    if has_task_score:
        _refuse(np.isnan(task_score), places, "task_score is missing, though other rows have one")
        _check_one_per_task(task_score, task, read, "task_score")
    repository = None
    if not scored and any(each.repository for each in read):
        _refuse(np.array([not each.repository for each in read]), places, "repository is missing")
        repository = _numbered([each.repository for each in read])
        _check_one_per_task(repository, task, read, "repository")

    tie_break = score if scored else _numbered([each.tobytes() for each in counts])
    order = np.lexsort((tie_break, tokens, success, task))
    return Attempts(
        place=[places[row] for row in order],
        task=task[order],
        success=success[order],
        tokens=tokens[order],
        score=score[order],
        task_score=task_score[order] if has_task_score else None,
        repository=None if repository is None else repository[order],
        counts=None if scored else [counts[row] for row in order],
        left_out=left_out,
        notes=notes,
    )


def _read_attempts(path: Path, strategy: str | None) -> tuple[list[_Attempt], int]:
    """Also counts those that have no outcome."""
    read = []
    left_out = 0
    for row in read_rows(path, strategy):
        if "success" not in row.cells:
            raise RewindError(f"{row.place}: success is missing.")
        if row.cells["success"] is None:
            left_out += 1
            continue
        try:
            read.append(_read_attempt(row))
        except ValueError as error:
            raise RewindError(f"{row.place}: {error}.") from None
    if not read:
        cause = f": success is null, an infrastructure error, in all {left_out:,}" if left_out else ""
        raise RewindError(f"{path} has no attempts to audit{cause}.")
    return read, left_out


def _read_attempt(row: Row) -> _Attempt:
    cell = row.cells.get
    task = read_name(cell("task"), "task")
    if not task:
        raise ValueError("task is missing")
    needs_messages = (is_absent(cell("tokens")) or is_absent(cell("score"))) and not is_absent(cell("messages"))
    return _Attempt(
        row.place,
        task,
        read_success(cell("success")),
        read_name(cell("repository"), "repository"),
        read_messages(cell("messages")) if needs_messages else None,
        cell("tokens"),
        cell("score"),
        cell("task_score"),
    )


def _numbered[Name: (str, bytes)](names: Sequence[Name]) -> Integers:
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.array([numbers[name] for name in names], dtype=np.int64)


def _refuse(wrong: Flags, places: Sequence[str], cause: str) -> None:
    if wrong.any():
        raise RewindError(f"{places[int(wrong.argmax())]}: {cause}.")


def _check_one_per_task(values: Floats | Integers, task: Integers, read: Sequence[_Attempt], column: str) -> None:
    first_row = np.unique(task, return_index=True)[1][task]
    if (differs := values != values[first_row]).any():
        row = int(differs.argmax())
        here, first = read[row], read[first_row[row]]
        raise RewindError(
            f"{here.place}: task {quoted(here.task)} has another {column} at {first.place}. Give each task one."
        )


def _similar_names(names: set[str]) -> list[str]:
    """Spreadsheets drop leading zeros and capitalize what is typed, which splits a task in two."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        twin = seen.setdefault(_LEADING_ZEROS.sub("", name.casefold()), name)
        if twin != name:
            return [f"{quoted(twin)} and {quoted(name)} count as different tasks."]
    return []
