"""A saved file as the lines that a diff compares."""

from agentrewind._environment.files.tree import Entry, is_directory
from agentrewind._store import blobs
from agentrewind._store.objects import Objects

LONGEST = 500_000


def lines(objects: Objects, entry: Entry | None) -> list[str] | None:
    """None if it is binary or very long."""
    if entry is None or is_directory(entry):
        return []
    if entry.size > LONGEST or b"\0" in (data := b"".join(blobs.read(objects, entry.ref))):
        return None
    *whole, last = data.decode(errors="backslashreplace").split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])
