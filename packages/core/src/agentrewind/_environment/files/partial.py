"""Goals in which only some paths come from the past: restored where they were, or copied elsewhere."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.rights import Rights
from agentrewind._environment.files.snapshot import WORKSPACE, Snapshot
from agentrewind._environment.files.tree import (
    DIRECTORY,
    FILE,
    Entry,
    PathChange,
    ancestors,
    is_directory,
    is_uncaptured,
    is_within,
    join,
)
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest import sqlite
from agentrewind._store import blobs

type Fetch = Callable[[Sequence[PathChange]], list[PathChange]]
"""Gives the same changes, with every file's content in the store."""


def restored(now: NamedFiles, then: NamedFiles, paths: Sequence[bytes], fetch: Fetch, *, undoes: bool) -> Snapshot:
    """The present, with these paths as they were. If it `undoes` a restore, all that that one wrote goes back."""
    trees, present, past = now.trees, now.snapshot.workspace, then.snapshot.workspace
    named = set(paths)
    tops = [path for path in paths if named.isdisjoint(ancestors(path))]
    for path in tops:
        if not any([now.find(path), then.find(path), undoes]):
            raise RewindError(f"There is no {now.label(path)} {then.when}, and none now. Nothing was changed.")
    whole = {*tops, *(each for path in tops for side in (now, then) for each in _database(side, path, fetch))}
    tree = trees.graft(present, past, sorted(whole))

    def is_repository(change: PathChange) -> bool:
        """Whoever names a directory means the files that they work on, and not its history."""
        if os.path.basename(change.path) != b".git" or any(is_within(each, change.path) for each in paths):
            return False
        if change.old and (change.new or not undoes):
            staying.append(change.path)
        return True

    staying: list[bytes] = []
    list(trees.diff(present, tree, is_repository))
    for repository in staying:
        if blocker := next((each for each in ancestors(repository) if _is_leaf(trees.lookup(tree, each))), None):
            raise RewindError(
                f"{then.describe(blocker, then.require(blocker))}, and now holds a git repository. "
                f"Nothing was changed. Move that away, or name {now.label(repository)} too."
            )
    tree = trees.graft(tree, present, staying)
    # As in git, a directory that was there only for what has now gone goes too.
    for above in sorted({each for path in tops for each in ancestors(path) if each}, reverse=True):
        is_new = not trees.lookup(past, above) and trees.listing(trees.lookup(present, above))
        if is_new and not trees.listing(trees.lookup(tree, above)):
            tree = trees.apply(tree, {above: None})
    torn = [each for each in then.snapshot.unsettled if any(is_within(each, path) for path in whole)]
    return replace(
        then.snapshot, trees=now.snapshot.trees | {WORKSPACE: tree}, unsettled=torn, worktree=now.snapshot.worktree
    )


def copied(now: NamedFiles, then: NamedFiles, path: bytes, to: bytes, fetch: Fetch, rights: Rights) -> Snapshot:
    """The present, with a copy at `to`. A directory that is there keeps its other files, and its `.git`."""
    trees, present = now.trees, now.snapshot.workspace
    pending = [(path, to, then.require(path))]
    edits: dict[bytes, Entry | None] = {}
    if _database(then, path, fetch) or _database(now, to, fetch):
        # Its log holds its latest rows, and another database's would corrupt it.
        for source, target in zip(sqlite.all_files(path)[1:], sqlite.all_files(to)[1:], strict=True):
            pending += [(source, target, entry) for entry in [then.find(source)] if entry]
            edits[target] = None
    now.find(to)
    sources: dict[bytes, PathChange] = {}
    while pending:
        source, target, entry = pending.pop()
        rights.require_read(then, source, entry)
        old = trees.lookup(present, target)
        if is_uncaptured(old):
            continue
        if old and is_directory(old) != is_directory(entry):
            raise RewindError(f"{now.describe(target, old)}, but {then.describe(source, entry)}. Copy to a new path.")
        if not is_directory(old):
            rights.require_write(now, target)
            sources[target] = PathChange(source, None, entry._replace(ref=b"") if is_directory(entry) else entry)
        children = dict(then.children(source, entry))
        for name, child in children.items():
            is_history = name == b".git" and name in trees.listing(old)
            if not (is_uncaptured(child) or is_history):
                pending.append((join(source, name), join(target, name), child))
        stale = (name for name in trees.listing(old).keys() - children.keys() if sqlite.main_file(name) in children)
        edits |= {
            join(target, name): None for name in stale if _database(now, join(target, sqlite.main_file(name)), fetch)
        }
    for target, change in zip(sources, fetch(list(sources.values())), strict=True):
        edits[target] = change.new and rights.as_copied(change.new._replace(link=None))
    like = next(filter(None, (trees.lookup(present, each) for each in (to, *ancestors(to)))))
    for above in (each for each in ancestors(to) if not trees.lookup(present, each)):
        edits[above] = rights.as_copied(Entry(DIRECTORY, like.mode & 0o755 | 0o700, like.uid, like.gid, like.mtime))
    torn = [join(to, each[len(path) :].lstrip(b"/")) for each in then.snapshot.unsettled if is_within(each, path)]
    return replace(now.snapshot, trees=now.snapshot.trees | {WORKSPACE: trees.apply(present, edits)}, unsettled=torn)


def _is_leaf(entry: Entry | None) -> bool:
    return entry is not None and not is_directory(entry)


def _database(files: NamedFiles, path: bytes, fetch: Fetch) -> list[bytes]:
    """If the path is a SQLite database's main file, all of its files."""
    entry = files.trees.lookup(files.snapshot.workspace, path)
    if not entry or entry.kind != FILE or sqlite.main_file(path) != path:
        return []
    stored = fetch([PathChange(path, None, entry)])[0].new or entry
    return (
        sqlite.all_files(path)
        if next(blobs.read(files.trees.objects, stored.ref), b"").startswith(sqlite.MAGIC)
        else []
    )
