"""Reads one file or directory of a checkpoint, from the store alone. Call it all while using the store."""

from collections.abc import Iterator

from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import FILE, SYMLINK, Entry, PathChange, Trees, is_directory
from agentrewind._errors import RewindError
from agentrewind._run import images
from agentrewind._run.history import History
from agentrewind._store import blobs
from agentrewind._store.objects import NODE
from agentrewind._text import shown, size


def files_at(history: History, number: int) -> NamedFiles:
    objects = history.store.objects
    snapshot = Snapshot.load(objects, history.checkpoint(number).files)
    return NamedFiles(Trees(objects), snapshot, f"at checkpoint {number}", history.label)


def content(history: History, files: NamedFiles, path: bytes) -> Iterator[bytes]:
    if (entry := files.require(path)).kind != FILE:
        raise RewindError(f"{files.describe(path, entry)}.")
    if entry.ref.startswith(NODE):
        entry = images.fetched(history.store, history.run, [PathChange(path, None, entry)])[0].new or entry
    return blobs.read(history.store.objects, entry.ref)


def listing(files: NamedFiles, path: bytes) -> list[str]:
    """A line for each name in a directory."""

    def remark(entry: Entry) -> str:
        if entry.kind == SYMLINK:
            return f" -> {files.target(entry)}"
        return (
            "/"
            if is_directory(entry)
            else f" ({size(entry.size) if entry.kind == FILE else f'not saved: {entry.kind}'})"
        )

    return [shown(name) + remark(entry) for name, entry in files.children(path, files.require(path))]
