"""Rows of a CSV file, numbered as a spreadsheet shows them."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agentrewind import RewindError
from agentrewind_bench._audit.limits import MAX_ROW_CHARACTERS
from agentrewind_bench._audit.reading.rows import Row, check_length, column_name, find_columns, lines

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_REQUIRED = ("task", "success")


def csv_rows(path: Path) -> Iterator[Row]:
    # The default is smaller than a long conversation.
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    number, header, separator = _find_header(path)
    columns = find_columns(header, f"{path}, row {number}")
    width = max(position for position, name in enumerate(header, 1) if name.strip())
    check_length(_records(path, number, separator), path)
    for row, cells in _records(path, number, separator):
        place = f"{path}, row {row}"
        if any(map(str.strip, cells[width:])):
            raise RewindError(f"{place}: more cells than the header names. Quote any that hold {separator!r}.")
        cells += [""] * (width - len(cells))
        yield Row(place, {name: cells[position] for name, position in columns.items()})


def _records(path: Path, header_row: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those below the header that are not blank."""
    row = header_row
    reader = csv.reader(islice(lines(path), header_row, None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row, cells in enumerate(reader, header_row + 1):
            if any(map(str.strip, cells)):
                yield row, cells
    except csv.Error as error:
        raise RewindError(f"{path}, row {row + 1}: not valid CSV ({error}). Check its quotes.") from None


def _find_header(path: Path) -> tuple[int, list[str], str]:
    """Looks past any title rows. The separator is the one that splits a row into the required names."""
    problem = f"{path}: no header that names task and success in the first {_HEADER_WITHIN} rows."
    for number, line in enumerate(islice(lines(path), _HEADER_WITHIN), 1):
        for separator in _SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = set(map(column_name, header))
            missing = [name for name in _REQUIRED if name not in names]
            if not missing:
                return number, header, separator
            if len(missing) == 1:
                problem = f"{path}, row {number}: the header has no {missing[0]} column."
    raise RewindError(problem)
