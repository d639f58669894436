"""The cells that are not numbers. Each reader raises ValueError with the cause."""

import json
import re
import unicodedata
from decimal import Decimal
from typing import Any

from agentrewind_bench._audit.attempts import Integers
from agentrewind_bench._audit.reading.rows import quoted
from agentrewind_bench._audit.transcript import running_counts

# A spreadsheet saves TRUE and FALSE in its own language.
_TRUE = {"true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"}
_FALSE = {"false", "no", "falsch", "faux", "falso", "onwaar"}
_ZERO_OR_ONE = re.compile(r"[01]([.,]0+)?")
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d\d")
_SPREADSHEET_CELL = 32_767


def read_success(cell: Any) -> bool:
    word = str(cell).strip().lower()
    if word in _TRUE or word in _FALSE:
        return word in _TRUE
    if _ZERO_OR_ONE.fullmatch(word):
        return word[0] == "1"
    if not word:
        raise ValueError("success is empty. Fill it in, or delete the row if it is not a finished attempt")
    raise ValueError(f"success {quoted(cell)} is not true, false, 1 or 0")


def read_name(cell: Any, column: str) -> str:
    """Text is never read as a number, so 007 stays apart from 7."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if isinstance(cell, bool) or not isinstance(cell, str | int | Decimal | None):
        raise ValueError(f"{column} {quoted(cell)} is neither text nor a whole number")
    name = "" if cell is None else unicodedata.normalize("NFC", " ".join(str(cell).split()))
    if _ROUNDED_ID.fullmatch(name):
        raise ValueError(f"{column} {quoted(name)} is an id that a spreadsheet rounded. Import that column as text")
    return name


def read_messages(cell: Any) -> Integers:
    if isinstance(cell, str):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError) as error:
            cause = f"messages is not valid JSON ({getattr(error, 'msg', error)})"
            if _SPREADSHEET_CELL - 100 < len(cell) <= _SPREADSHEET_CELL:
                cause += f". A spreadsheet cuts a cell at {_SPREADSHEET_CELL:,} characters, so use the original file"
            raise ValueError(cause) from None
    return running_counts(cell)
