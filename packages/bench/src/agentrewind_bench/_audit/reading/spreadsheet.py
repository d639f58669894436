"""Rows of a CSV file, numbered as a spreadsheet shows them."""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agentrewind import RewindError
from agentrewind_bench._audit.limits import MAX_ROW_CHARACTERS
from agentrewind_bench._audit.reading.rows import Row, column_name, find_columns, lines

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_REQUIRED = ("task", "success")


def csv_rows(path: Path) -> Iterator[Row]:
    # The default is smaller than a long conversation.
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    text = lines(path)
    number, header, separator = _find_header(text, path)
    columns = find_columns(header, f"{path}, row {number}")
    width = max(position for position, name in enumerate(header, 1) if name.strip())
    try:
        for cells in csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            place = f"{path}, row {number}"
            if any(map(str.strip, cells[width:])):
                raise RewindError(f"{place}: more cells than the header names. Quote any that hold {separator!r}.")
            if any(map(str.strip, cells)):
                padded = cells + [""] * (width - len(cells))
                yield Row(place, {name: padded[position] for name, position in columns.items()})
    except csv.Error as error:
        raise RewindError(f"{path}, row {number + 1}: not valid CSV ({error}). Check its quotes.") from None


def _find_header(text: Iterator[str], path: Path) -> tuple[int, list[str], str]:
    """Reads past any title rows. The separator is the one that splits a row into the required names."""
    problem = f"{path}: no header that names task and success in the first {_HEADER_WITHIN} rows."
    for number, line in enumerate(islice(text, _HEADER_WITHIN), 1):
        for separator in _SEPARATORS:
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = set(map(column_name, header))
            missing = [name for name in _REQUIRED if name not in names]
            if not missing:
                return number, header, separator
            if len(missing) == 1:
                problem = f"{path}, row {number}: the header has no {missing[0]} column."
    raise RewindError(problem)
