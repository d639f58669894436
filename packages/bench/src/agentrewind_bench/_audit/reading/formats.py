"""Picks the reader for a path, and reads the formats whose values have types."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._audit.limits import MAX_FILE_BYTES
from agentrewind_bench._audit.reading.rows import Row, check_count, check_length, find_columns, lines, quoted
from agentrewind_bench._audit.reading.spreadsheet import csv_rows

_PARQUET_BATCH = 10_000


def read_rows(path: Path, strategy: str | None) -> Iterator[Row]:
    if path.is_dir():
        return _episode_rows(path, strategy or "continue")
    if not path.exists():
        raise RewindError(f"There is no file {path}.")
    if strategy is not None:
        raise RewindError(f"--strategy picks episodes from a directory that `bench run` wrote, and {path} is a file.")
    _check_size(path)
    match path.suffix.lower():
        case ".jsonl" | ".ndjson" | ".json":
            return _json_rows(path)
        case ".csv" | ".tsv" | ".txt":
            return csv_rows(path)
        case ".parquet" | ".pq":
            return _parquet_rows(path)
    raise RewindError(f"{path}: unknown format. Save it as .jsonl, .csv or .parquet.")


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RewindError(f"{path} is over {MAX_FILE_BYTES // 10**9} GB, the limit. Audit a sample of whole tasks.")


def _json_rows(path: Path) -> Iterator[Row]:
    check_length((line for line in lines(path) if line.strip()), path)
    for number, line in enumerate(lines(path), 1):
        if line.strip():
            place = f"{path}, line {number}"
            record = _json_object(line, place, "JSON Lines has one whole object on each line.")
            values = list(record.values())
            yield Row(place, {name: values[position] for name, position in find_columns(record, place).items()})


def _episode_rows(directory: Path, strategy: str) -> Iterator[Row]:
    files = sorted((directory / "episodes").glob("[!.]*.json"))
    if not files:
        raise RewindError(f"{directory} has no episodes/*.json. Give a file, or a directory that `bench run` wrote.")
    check_count(len(files), directory)
    seen = set()
    for file in files:
        _check_size(file)
        episode = _json_object("".join(lines(file)), str(file), "Delete it and run that episode again.")
        if not isinstance(episode.get("strategy"), str):
            raise RewindError(f"{file}: strategy is missing.")
        seen.add(episode["strategy"])
        if episode["strategy"] == strategy:
            yield Row(str(file), {name: episode[name] for name in ("task", "success", "messages") if name in episode})
    if strategy not in seen:
        others = clip(", ".join(sorted(seen)), 300)
        raise RewindError(f"{directory} has no episodes of {quoted(strategy)}. Give --strategy one of: {others}.")


def _json_object(text: str, place: str, advice: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RewindError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}). {advice}") from None
    if not isinstance(record, dict):
        raise RewindError(f"{place}: not a JSON object. {advice}")
    return record


def _parquet_rows(path: Path) -> Iterator[Row]:
    import polars as pl

    try:
        table = pl.scan_parquet(path.absolute(), glob=False)
        count = table.select(pl.len()).collect().item()
        check_count(count, path)
        columns = find_columns(table.collect_schema().names(), str(path))
        table = table.select(pl.nth(position).alias(name) for name, position in columns.items())
        # Widened directly, a 32-bit 0.7 would fall below a threshold of 0.7.
        table = table.with_columns(pl.col(pl.Float32).cast(pl.String).cast(pl.Float64))
        for start in range(0, count, _PARQUET_BATCH):
            batch = table.slice(start, _PARQUET_BATCH).collect()
            for number, cells in enumerate(batch.iter_rows(named=True), start + 1):
                yield Row(f"{path}, row {number}", cells)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise RewindError(f"{path}: not readable as Parquet ({clip(str(error), 200)}).") from None
