"""Differences between trees, as a person would count them."""

from collections.abc import Callable, Iterable, Iterator

from agentrewind._environment.files import git
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import Entry, PathChange, Trees, is_directory, is_uncaptured, is_within


def differs(change: PathChange, with_attributes: bool = True) -> bool:
    """Whether more changed than a timestamp, a hard link, or the entries of a directory."""
    _, old, new = change
    return _essence(old) != _essence(new) or bool(with_attributes and old and new and old.attributes != new.attributes)


def between(trees: Trees, before: Snapshot, after: Snapshot) -> list[PathChange]:
    """What was changed in the workspace, as far as both snapshots tell."""
    with_attributes = before.has_attributes and after.has_attributes
    return [each for each in captured(trees.diff(before.workspace, after.workspace)) if differs(each, with_attributes)]


def are_alike(trees: Trees, one: Snapshot, other: Snapshot) -> bool:
    """In all but their times, as far as both tell."""
    with_attributes = one.has_attributes and other.has_attributes
    pairs = ((one.trees.get(root), other.trees.get(root)) for root in one.trees.keys() | other.trees.keys())
    return not any(differs(each, with_attributes) for pair in pairs for each in captured(trees.diff(*pair)))


def _essence(entry: Entry | None) -> tuple[object, ...] | None:
    if entry is None:
        return None
    return entry.kind, entry.mode, entry.uid, entry.gid, None if is_directory(entry) else entry.ref


def captured(changes: Iterable[PathChange]) -> Iterator[PathChange]:
    """Nothing is known of a path that either side left out, or of what follows below it in a diff."""
    unknown = None
    for change in changes:
        if unknown is not None and is_within(change.path, unknown):
            continue
        if is_uncaptured(change.old) or is_uncaptured(change.new):
            unknown = change.path
        else:
            yield change


def visible(trees: Trees, changes: Iterable[PathChange]) -> Iterator[PathChange]:
    """A directory that came or went is told by its contents, unless it has none."""
    for change in filter(differs, captured(changes)):
        only = None if change.old and change.new else change.old or change.new
        if not (is_directory(only) and trees.listing(only)):
            yield change


def names(paths: Iterable[bytes], label: Callable[[bytes], str]) -> list[str]:
    """Shallow paths come first, as they tend to be the ones that someone meant. A git directory counts once."""
    unique = {git.directory_of(path) or path for path in paths}
    return sorted(map(label, unique), key=lambda name: (name[0] == "/", name[0] == ".", name.count("/"), name))
