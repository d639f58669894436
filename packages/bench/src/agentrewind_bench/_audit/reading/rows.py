"""What every format is read into."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._audit.limits import MAX_ATTEMPTS, MAX_ROW_CHARACTERS

_COLUMNS = ("task", "success", "tokens", "score", "task_score", "repository", "messages")
_UNDECODED = re.compile("[\udc80-\udcff]")


class Row(NamedTuple):
    place: str
    cells: dict[str, Any]


@lru_cache(maxsize=1024)
def column_name(written: str) -> str:
    return "_".join(written.casefold().replace("-", " ").split())


def find_columns(names: Iterable[str], place: str) -> dict[str, int]:
    """The position of each column that the audit uses."""
    found: dict[str, int] = {}
    for position, name in enumerate(map(column_name, names)):
        if name in found:
            raise RewindError(f"{place}: {name} is given twice. Keep one.")
        if name in _COLUMNS:
            found[name] = position
    return found


def quoted(value: Any) -> str:
    return clip(json.dumps(value, ensure_ascii=False, default=str), 60)


def check_count(count: int, path: Path) -> None:
    if count > MAX_ATTEMPTS:
        raise RewindError(f"{path} has more than {MAX_ATTEMPTS:,} attempts, the limit. Audit a sample of whole tasks.")


def check_length(records: Iterable[object], path: Path) -> None:
    """Counting is far quicker than reading, so a file that is too long is refused at once."""
    check_count(sum(1 for _ in islice(records, MAX_ATTEMPTS + 1)), path)


def lines(path: Path) -> Iterator[str]:
    # Bad bytes are let through so that the message can name their line.
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_ROW_CHARACTERS:
                raise RewindError(f"{path}, line {number}: longer than {MAX_ROW_CHARACTERS:,} characters, the limit.")
            if not line.isascii() and _UNDECODED.search(line):
                raise RewindError(f'{path}, line {number}: not UTF-8. Save the file as UTF-8, or as "CSV UTF-8".')
            yield line
