"""What the reading commands say about a run, in a form in which the release and the present code can be compared."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.command import agentrewind


def report(*arguments, command=agentrewind):
    return json.loads(command(*arguments, "--json").stdout)


def checkpoints(name, numbers, command=agentrewind):
    return [report("show", name, number, command=command) for number in numbers]


def lessons(name):
    return [each["lesson"] for each in report("log", name)["rewinds"] if each["lesson"]]


def page(name, path, command=agentrewind):
    """The data of `view`, without the sentences that are the page's own."""

    def facts_only(each):
        kept = {key: value for key, value in each.items() if key not in ("words", "kind")}
        if "facts" in kept:
            # The release lists the shell among these, where there is now a sentence about it.
            kept["facts"] = [names for fact in kept["facts"] if (names := fact.partition(": ")[2]) not in ("", "shell")]
        if "listed" in kept:
            # `.git` is now folded like other bulk, which comes last.
            files = ({"path": ".git/"} if file["path"] == ".git/" else file for file in kept["listed"])
            kept["listed"] = sorted(files, key=lambda file: file["path"])
        if "patch" in kept:
            # The release starts a hunk's empty side at line 1, where a unified diff has 0.
            kept["patch"] = re.sub(r"^@@.*", "@@", kept["patch"], flags=re.M)
        return kept

    command("view", name, "--no-open", "--output", path)
    (data,) = re.findall(r'<script id="run" type="application/json">(.*?)</script>', Path(path).read_text(), re.S)
    told = json.loads(data, object_hook=facts_only)
    # The release has a row for each checkpoint, so rows are compared without their places.
    rows, placed = told.pop("rows"), ("lane", "forks", "moves", "effects")
    by_number = sorted(told.get("checkpoints", rows), key=lambda each: each["id"])
    told["checkpoints"] = [{key: each[key] for key in each if key not in placed} for each in by_number]
    for each in told["checkpoints"]:
        # The release gives this as the title of a step, and it now has a row of its own.
        if each.get("title") == "saved before a rewind":
            del each["title"]
    return told | {key: [note for row in rows for note in row.get(key, ())] for key in ("moves", "effects")}


def narrowed(new, old):
    """`new` without the keys that have been added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: narrowed(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [*map(narrowed, new, old)]
    return new


def catalog(store):
    """Its version, schema, runs and records. A look at the workspace may add objects and cached stats, as it did."""
    queries = ["PRAGMA user_version", *(f"SELECT * FROM {table}" for table in ("sqlite_master", "runs", "records"))]
    with closing(sqlite3.connect(store / "catalog.sqlite")) as db:
        return [db.execute(query).fetchall() for query in queries]
