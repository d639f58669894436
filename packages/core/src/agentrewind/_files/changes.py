"""Differences between trees, as a person would count them."""

from collections.abc import Iterable, Iterator

from agentrewind._files import git
from agentrewind._files.tree import Change, Entry, Trees, is_directory, is_uncaptured
from agentrewind._text import shown


def differs(change: Change) -> bool:
    """Whether more changed than a timestamp, a hard link, or the entries of a directory."""
    return _essence(change.old) != _essence(change.new)


def _essence(entry: Entry | None) -> tuple[object, ...] | None:
    if entry is None:
        return None
    return entry.kind, entry.mode, entry.uid, entry.gid, None if is_directory(entry) else entry.ref


def visible(trees: Trees, changes: Iterable[Change]) -> Iterator[Change]:
    """A directory that came or went is told by its contents, unless it has none."""
    for change in changes:
        if differs(change) and not is_uncaptured(change.old) and not is_uncaptured(change.new):
            only = None if change.old and change.new else change.old or change.new
            if not (is_directory(only) and trees.listing(only)):
                yield change


def names(paths: Iterable[bytes]) -> list[str]:
    """Shallow paths come first, as they tend to be the ones that someone meant. A git directory counts once."""
    unique = {git.directory_of(path) or path for path in paths}
    return [shown(path) for path in sorted(unique, key=lambda p: (p.startswith(b"."), p.count(b"/"), p))]
