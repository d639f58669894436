"""Works out the state to restore: the target, plus whatever must survive the rewind."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agentrewind._environment.files import changes, git
from agentrewind._environment.files.git_goal import GitGoal, Locks
from agentrewind._environment.files.git_outside_goal import Lacks
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import FILE, Entry, PathChange, Trees, ancestors, is_directory
from agentrewind._errors import RewindError
from agentrewind._patterns import to_rules
from agentrewind._sandbox.guest import sqlite
from agentrewind._sandbox.guest.rules import Rules
from agentrewind._store import blobs


@dataclass
class Goal:
    snapshot: Snapshot
    kept: list[bytes] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    foreign: list[bytes] = field(default_factory=list)
    """Other people's changes that stay."""
    notes: list[str] = field(default_factory=list)
    git_locks: Locks = field(default_factory=dict)
    is_tracked: Callable[[bytes], bool] = lambda _: False
    is_partial: bool = False
    """Whether only a few paths come from the past, and all others are kept."""


class _Edit(NamedTuple):
    """What people did to a path while the agent left it alone."""

    first: Entry | None
    last: Entry | None
    goal: Entry | None
    """The whole tree of the goal before it."""
    follows_another: bool
    is_by_git: bool

    @property
    def is_undone(self) -> bool:
        return not changes.differs(PathChange(b"", self.first, self.last))

    @property
    def leaves_a_trace(self) -> bool:
        return self.follows_another or not self.is_undone


class GoalBuilder:
    def __init__(
        self,
        trees: Trees,
        workspace: bytes,
        present: Snapshot,
        target: Snapshot,
        lacks: Lacks,
        mount_points: Collection[bytes],
    ) -> None:
        self._mount_points = mount_points
        self._trees = trees
        self._present = present
        self._target = target
        self._tree = target.workspace
        self._unsettled = set(target.unsettled)
        self._goal = Goal(target)
        self._edits: dict[bytes, _Edit] = {}
        self._git = GitGoal(trees, workspace, present, target, lacks)

    def keep_foreign(self, before: Snapshot, after: Snapshot) -> None:
        """Someone else turned `before` into `after`. Their version of each path wins."""
        paths = self._changed_by_hand(before, after)
        self._follow_edits(before, after, paths)
        self._take(after, self._git.keep_foreign(before, after, paths), deep=False)
        self._goal.foreign += [path for path in paths if not is_directory(self._trees.lookup(after.workspace, path))]
        self._drop_undone_edits(paths)

    def keep(self, item: str) -> None:
        """A path that exists on either side is taken literally, and anything else as a gitignore pattern."""
        present, path = self._present.workspace, os.fsencode(os.path.normpath(item)).lstrip(b"/")
        path = b"" if path == b"." else path
        is_outside = path == b".git" and self._target.worktree
        if is_outside or self._trees.lookup(present, path) or self._trees.lookup(self._tree, path):
            paths = [path]
        else:
            pattern = item[1:] if item.startswith("./") else item
            paths = self._matching(pattern, self._tree)
            if not paths and not self._matching(pattern, None):
                self._goal.unmatched.append(item)
        self._goal.kept += paths
        self._take(self._present, paths, deep=True)
        for path in paths:
            self._git.keep(path)

    def finish(self) -> Goal:
        emptied = [*filter(self._is_emptied, self._mount_points)]
        tree = self._trees.apply(self._tree, dict.fromkeys(emptied)) if emptied else self._tree
        snapshot = replace(self._target, trees=self._git.roots(tree), unsettled=sorted(self._unsettled))
        foreign = self._goal.foreign + [b".git"] * self._git.foreign_outside()
        return replace(
            self._goal,
            snapshot=snapshot,
            foreign=foreign,
            notes=self._git.notes,
            git_locks=self._git.locks,
            is_tracked=self._git.tracks(),
        )

    def work_lost(self, before: Snapshot, after: Snapshot) -> tuple[list[str], list[bytes]]:
        """The commits that were made between two snapshots, and the files changed, that the target is without."""
        paths, lookup = self._changed_by_hand(before, after), self._trees.lookup
        files = (path for path in paths if not git.directory_of(path))
        edits = (PathChange(path, lookup(after.workspace, path), lookup(self._tree, path)) for path in files)
        return self._git.commits_lost(before, after, paths), [each.path for each in changes.visible(self._trees, edits)]

    def _is_emptied(self, path: bytes) -> bool:
        now, then = (self._trees.lookup(side, path) for side in (self._tree, self._target.workspace))
        return self._trees.is_empty(now) and not self._trees.is_empty(then)

    def _follow_edits(self, before: Snapshot, after: Snapshot, paths: Sequence[bytes]) -> None:
        """An edit ends where git takes part, whose index must agree with the files, and in a database with a log."""
        is_by_git = any(map(git.directory_of, paths)) or self._git.has_moved_outside(before, after)
        again = [path for path in paths if path in self._edits and not (is_by_git or self._edits[path].is_by_git)]
        going_on = set(again).difference(self._in_databases(again, after))
        for path in paths:
            old, new = (self._trees.lookup(side.workspace, path) for side in (before, after))
            edit = self._edits.get(path)
            if edit and path in going_on and not changes.differs(PathChange(path, edit.last, old)):
                self._edits[path] = edit._replace(last=new)
            else:
                self._edits[path] = _Edit(old, new, self._tree, bool(edit and edit.leaves_a_trace), is_by_git)

    def _drop_undone_edits(self, paths: Sequence[bytes]) -> None:
        """Putting a path back as the agent had it, as `undo` does, does not make that version one's own."""
        if not (undone := {path for path in paths if self._edits[path].is_undone}):
            return
        standing = {path for path, edit in self._edits.items() if edit.leaves_a_trace}
        undone -= {above for path in standing for above in ancestors(path)}
        tops = defaultdict(list)
        for path in sorted(path for path in undone if undone.isdisjoint(ancestors(path))):
            tops[self._edits[path].goal].append(path)
        for goal, group in tops.items():
            self._tree = self._trees.graft(self._tree, goal, group)
        self._goal.foreign = [path for path in self._goal.foreign if path in standing]

    def _changed_by_hand(self, before: Snapshot, after: Snapshot) -> list[bytes]:
        """Not by a program that only reads a database, which leaves shared memory and an empty log behind."""

        def is_by_reading(change: PathChange) -> bool:
            path, *sides = change
            is_idle = path.endswith(b"-shm") or not any(each.size for each in sides if each)
            return is_idle and sqlite.main_file(path) != path and self._is_database(path, after, before)

        def is_a_mount_point(change: PathChange) -> bool:
            """An empty one counts as absent, so one that has gone may only have been emptied."""
            path, old, new = change
            if path not in self._mount_points or (old and new):
                return False
            was_there = is_directory(old) and is_directory(self._trees.lookup(self._tree, path))
            return was_there or self._trees.is_empty(new)

        found = changes.between(self._trees, before, after)
        paths = [each.path for each in found if not (is_by_reading(each) or is_a_mount_point(each))]
        return self._git.without_refreshes(before, after, paths)

    def _take(self, source: Snapshot, paths: Sequence[bytes], *, deep: bool) -> None:
        """A database is taken with all its files, as one from each of two states would corrupt it."""
        whole = {*paths}.union(*(sqlite.all_files(path) for path in self._in_databases(paths, source)))
        self._tree = self._trees.graft(self._tree, source.workspace, sorted(whole), deep=deep)
        self._unsettled = (self._unsettled - whole) | whole.intersection(source.unsettled)

    def _in_databases(self, paths: Iterable[bytes], source: Snapshot) -> Iterable[bytes]:
        sides = (source.workspace, self._tree)
        for path in paths:
            has_others = any(self._trees.lookup(side, each) for each in sqlite.all_files(path)[1:] for side in sides)
            if has_others and self._is_database(path, source, self._target):
                yield path

    def _is_database(self, path: bytes, *snapshots: Snapshot) -> bool:
        entries = (self._trees.lookup(each.workspace, sqlite.main_file(path)) for each in snapshots)
        starts = (
            next(blobs.read(self._trees.objects, each.ref), b"") for each in entries if each and each.kind == FILE
        )
        return any(sqlite.MAGIC.startswith(start[: len(sqlite.MAGIC)]) for start in starts)

    def _matching(self, pattern: str, other: Entry | None) -> list[bytes]:
        """Among the paths in which the present differs from `other`."""
        try:
            rules = Rules(to_rules([pattern]))
        except ValueError as error:
            raise RewindError(f"In `keep`, {error}.") from error
        found = []

        def take(path: bytes, *entries: Entry | None) -> bool:
            if matched := bool(path) and any(rules.match(path, is_directory(e)) for e in entries if e):
                found.append(path)
            return matched

        for _ in self._trees.diff(self._present.workspace, other, lambda change: take(*change)):
            pass
        return found
