"""Numbers as spreadsheets write them. One decimal mark must fit the whole file, so none is guessed."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from agentrewind import RewindError
from agentrewind_bench._audit.attempts import Floats
from agentrewind_bench._audit.limits import MAX_TOKENS
from agentrewind_bench._audit.reading.rows import quoted

_ABSENT = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_SPACERS = " '\u00a0\u2009\u2019\u202f"
_PATTERNS = {
    mark: re.compile(
        rf"(?P<sign>[-+\u2212]?)(?P<whole>[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?:[eE](?P<exponent>[-+]?\d{{1,3}}))?\s*(?P<percent>%?)"
    )
    for mark, other in (".,", ",.")
}
_NOT_DIGIT = re.compile(r"\D")


@dataclass
class _Misfit(Exception):
    """The first cell that a decimal mark cannot read."""

    row: int
    column: str


def is_absent(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in _ABSENT
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def read_numbers(columns: Mapping[str, Sequence[Any]], places: Sequence[str]) -> dict[str, Floats]:
    """An absent cell becomes NaN."""
    readings, misfits = [], []
    for mark in _PATTERNS:
        try:
            readings.append(_read_all(columns, mark))
        except _Misfit as misfit:
            misfits.append(misfit)
    if not readings:
        raise RewindError(_explain(misfits, columns, places))
    for name, cells in columns.items():
        first, last = readings[0][name], readings[-1][name]
        if (differs := (first != last) & ~np.isnan(first)).any():
            row = int(differs.argmax())
            raise RewindError(
                f"{places[row]}: {name} {quoted(cells[row])} could be {first[row]:g} or {last[row]:g}, and no other "
                "cell shows which. Save the numbers without thousands separators or trailing zeros."
            )
        _check_percentages(name, cells, first, places)
    return readings[0]


def _read_all(columns: Mapping[str, Sequence[Any]], mark: str) -> dict[str, Floats]:
    read: dict[str, list[float]] = {name: [] for name in columns}
    for row, cells in enumerate(zip(*columns.values(), strict=True)):
        for name, cell in zip(columns, cells, strict=True):
            number = _read(cell, name, mark)
            if number is None:
                raise _Misfit(row, name)
            read[name].append(number)
    return {name: np.array(numbers) for name, numbers in read.items()}


def _read(cell: Any, column: str, mark: str) -> float | None:
    if is_absent(cell):
        return math.nan
    if isinstance(cell, str):
        number = None if column == "tokens" and "%" in cell else _parse(cell.strip(), mark)
    elif isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        # Through Decimal, an integer too large for a float becomes infinite instead of raising.
        number = cell if isinstance(cell, float) else float(Decimal(cell))
    else:
        number = None
    if number is None or not math.isfinite(number):
        return None
    return number if column != "tokens" or (number.is_integer() and 0 <= number <= MAX_TOKENS) else None


def _parse(text: str, mark: str) -> float | None:
    match = _PATTERNS[mark].fullmatch(text)
    if not match or not (match["whole"] or match["fraction"]):
        return None
    sign = "" if match["sign"] in ("", "+") else "-"
    # Moving the exponent makes 57% exactly 0.57, which dividing by 100 does not always.
    exponent = int(match["exponent"] or 0) - (2 if match["percent"] else 0)
    return float(f"{sign}0{_NOT_DIGIT.sub('', match['whole'])}.{match['fraction'] or 0}e{exponent}")


def _explain(misfits: list[_Misfit], columns: Mapping[str, Sequence[Any]], places: Sequence[str]) -> str:
    def describe(misfit: _Misfit) -> str:
        return f"{places[misfit.row]}: {misfit.column} {quoted(columns[misfit.column][misfit.row])}"

    for misfit in misfits:
        if all(_read(columns[misfit.column][misfit.row], misfit.column, mark) is None for mark in _PATTERNS):
            wanted = f"a whole number from 0 to {MAX_TOKENS:,}" if misfit.column == "tokens" else "a finite number"
            return f"{describe(misfit)} is not {wanted}."
    needs_comma, needs_point = map(describe, misfits)
    return f"{needs_comma} fits only a decimal comma, but {needs_point} fits only a decimal point. Use one of them."


def _check_percentages(name: str, cells: Sequence[Any], numbers: Floats, places: Sequence[str]) -> None:
    percent = np.array([isinstance(cell, str) and "%" in cell for cell in cells])
    bare = np.flatnonzero(~percent & (numbers > 1))
    if percent.any() and bare.size:
        raise RewindError(
            f"{places[bare[0]]}: {name} {quoted(cells[bare[0]])} has no % sign, though other rows do. Add it."
        )
