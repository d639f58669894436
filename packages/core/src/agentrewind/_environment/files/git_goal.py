"""What a rewind does to each git directory: the rules that make it safe to share one with people."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import starmap

from agentrewind._environment.files import git, git_merge, git_outside, git_sharing
from agentrewind._environment.files.git import Repository
from agentrewind._environment.files.git_merge import Edit
from agentrewind._environment.files.git_outside_goal import Lacks, OutsideGoal
from agentrewind._environment.files.snapshot import WORKSPACE, Snapshot
from agentrewind._environment.files.tree import FILE, Entry, Trees, ancestors, is_directory, is_within, join, parent
from agentrewind._sandbox.guest.rules import Rules
from agentrewind._text import clip, shown

type Locks = dict[bytes, dict[bytes, bytes]]
"""For each root, the lock files that git has there now, each with its git directory."""

_GITS_OWN_LOCK = re.compile(rb"(index|config(\.worktree)?|packed-refs|shallow|[A-Z_]+)\.lock")
_COMMIT_IN_LOG = re.compile(
    rb"^\w+ (\w+) [^\t\n]*\t(?:commit|merge|cherry-pick|revert|am)\b[^:\n]*: (.*)", re.MULTILINE
)


@dataclass
class _Kept:
    """What stays of one git directory."""

    edits: list[tuple[Snapshot, Snapshot]] = field(default_factory=list)
    has_present_position: bool = False


class GitGoal:
    def __init__(self, trees: Trees, workspace: bytes, present: Snapshot, target: Snapshot, lacks: Lacks) -> None:
        self.notes: list[str] = []
        self.locks: Locks = {}
        self._trees, self._workspace, self._present, self._target = trees, workspace, present, target
        self._lacks = lacks
        self._kept: dict[bytes, _Kept] = {}
        self._outside = _Kept()
        self._sides: Sequence[Snapshot] = (present, target)
        self._is_git: dict[bytes, bool] = {}

    def without_refreshes(self, before: Snapshot, after: Snapshot, paths: list[bytes]) -> list[bytes]:
        """`git status` rewrites the index with the same entries, and editors run it all the time."""
        # A repository may be in neither the present nor the target.
        self._sides = (self._present, self._target, before, after)
        self._is_git = {path: True for path, is_git in self._is_git.items() if is_git}

        def is_refresh(path: bytes) -> bool:
            if not (path.endswith(b"/index") and (directory := self._directory_of(path))):
                return False
            from agentrewind._environment.files.git_index import has_same_entries

            old, new = (self._trees.content(self._trees.lookup(each.workspace, path)) for each in (before, after))
            return bool(old and new) and has_same_entries(old, new, self._inside(after, directory).config())

        return [path for path in paths if not is_refresh(path)]

    def keep_foreign(self, before: Snapshot, after: Snapshot, paths: Sequence[bytes]) -> list[bytes]:
        """Takes note of someone else's changes. Returns those of the paths that are to be kept whole."""
        directories = {path: self._directory_of(path) for path in paths}
        for directory in filter(None, set(directories.values())):
            self._kept.setdefault(directory, _Kept()).edits.append((before, after))
        if self._target.worktree and before.worktree == after.worktree == self._target.worktree:
            self._outside.edits += [(before, after)] * (self._linked(before).tree != self._linked(after).tree)
        return [
            path
            for path, directory in directories.items()
            if not (directory and self._inside(before, directory).exists() and self._inside(after, directory).exists())
            or not git_merge.is_merged(path[len(directory) + 1 :])
        ]

    def keep(self, path: bytes) -> None:
        """Takes note that a path stays as it is now."""
        if directory := self._directory_of(path or b".git"):
            kept = self._kept.setdefault(directory, _Kept())
            kept.has_present_position |= path in (b"", directory) or is_within(path, directory + b"/refs")
        self._outside.has_present_position |= path in (b"", b".git")

    def roots(self, workspace: Entry | None) -> dict[bytes, Entry | None]:
        """The goal, from that of the workspace with all else that is kept."""
        changes = self._trees.diff(
            self._present.workspace, workspace, lambda change: not is_directory(change.new or change.old)
        )
        directories = [each.path for each in changes if each.path]
        # That of a worktree may have a stale lock, although it has not changed itself.
        candidates = (path for each in directories for path in (each, join(each, b".git"), b".git/modules/" + each))
        changed = {path for path in (b".git", *candidates) if self._directory_of(path) == path}
        for directory in sorted(changed | self._kept.keys()):
            tree = self._goal_inside(workspace, directory)
            if tree and directory in self._kept and not is_directory(self._trees.lookup(workspace, parent(directory))):
                sources = [self._present, *(after for _, after in self._kept[directory].edits)]
                workspace = self._trees.graft(workspace, sources[-1].workspace, [parent(directory)], deep=False)
            workspace = self._trees.apply(workspace, {directory: tree})
        if not self._target.worktree:
            return {WORKSPACE: workspace}
        common = git.split_worktree(self._target.worktree)[0]
        present, wanted = self._linked(self._present), self._linked(self._target)
        edits = [(self._linked(before), self._linked(after)) for before, after in self._outside.edits]
        goal = present
        if not self._outside.has_present_position:
            goal = OutsideGoal(common, self._prefix(), self._lacks, self.notes).of(present, wanted, edits)
        return {WORKSPACE: workspace, common: self._without_locks(goal, present, common, b"", edits)}

    def foreign_outside(self) -> bool:
        return any(starmap(self.has_moved_outside, self._outside.edits))

    def has_moved_outside(self, before: Snapshot, after: Snapshot) -> bool:
        return self._linked(before).position() != self._linked(after).position()

    def commits_lost(self, before: Snapshot, after: Snapshot, paths: Iterable[bytes]) -> list[str]:
        """Those made between two snapshots, as the reflogs tell, where HEAD now goes back. `paths` changed then."""
        sides = (before, after, self._present, self._target)
        directories = sorted(filter(None, set(map(self._directory_of, paths))))
        repositories = [[self._inside(side, directory) for side in sides] for directory in directories]
        found = []
        for old, new, now, goal in [*repositories, list(map(self._linked, sides))]:
            then, made = (_COMMIT_IN_LOG.findall(each.text(join(each.own, b"logs/HEAD")) or b"") for each in (old, new))
            known, made = set(then), made if goal.position() != now.position() else []
            found += [
                f"commit {commit[:7].decode()} ({shown(clip(os.fsdecode(subject), 60))})"
                for commit, subject in made
                if (commit, subject) not in known
            ]
        return found

    def tracks(self) -> Callable[[bytes], bool]:
        """Tells the paths of the workspace that git tracked at the target."""
        indexes: dict[bytes, Callable[[bytes], bool]] = {}
        outside, prefix = self._linked(self._target).tracks(), self._prefix() if self._target.worktree else b""

        def is_tracked(path: bytes) -> bool:
            for top in ancestors(path):
                if top not in indexes and is_directory(git.dot_git(self._trees, self._target.workspace, top)):
                    indexes[top] = self._inside(self._target, join(top, b".git")).tracks()
                if top in indexes:
                    return indexes[top](path[len(top) :].lstrip(b"/"))
            return outside(join(prefix, path))

        return is_tracked

    def _goal_inside(self, workspace: Entry | None, directory: bytes) -> Entry | None:
        present, kept = self._inside(self._present, directory), self._kept.get(directory)
        goal = present.edit(self._trees.lookup(workspace, directory))
        edits: list[Edit] = []
        for span in kept.edits if kept else ():
            before, after = (self._inside(side, directory) for side in span)
            # Making or deleting a repository is kept like any other change to files. Deleting ends what came before.
            if before.exists() or (edits and after.exists() and after.position()[1]):
                edits = [*edits, (before, after)] if after.exists() else []
        is_shared = self._is_shared(present, directory) or self._is_shared(goal, directory)
        if edits and not goal.exists():
            # The agent made the repository, and someone else has used it since.
            goal = edits[-1][1]
        if not goal.exists() and is_shared and present.exists():
            self.notes.append(f"{shown(directory)} stays, because another worktree depends on it.")
            return present.tree
        if not is_directory(goal.tree):
            return goal.tree
        if kept and kept.has_present_position:
            wanted = present
        else:
            wanted = goal = git_merge.merge(goal, edits, self.notes)
        if is_shared and present.exists():
            git_sharing.require_loose_refs(present, wanted)
            goal = git_sharing.with_shared_refs(goal, present)
        if is_shared or kept:
            goal = git_sharing.with_every_object(goal, present, *(after for _, after in edits))
            goal = git_sharing.with_own_branches(goal, present, wanted, self.notes)
        return self._without_locks(goal, present, WORKSPACE, directory, edits)

    def _prefix(self) -> bytes:
        """The workspace's path in the repository that it is a subdirectory of."""
        if git.dot_git(self._trees, self._target.workspace):
            return b""
        top = git_outside.top_of(os.path.dirname(self._workspace))
        return self._workspace[len(top or self._workspace) :].lstrip(b"/")

    def _without_locks(
        self, goal: Repository, present: Repository, root: bytes, directory: bytes, edits: Sequence[Edit] = ()
    ) -> Entry | None:
        """No lock is restored. One that is there goes, unless someone else made it or the plan finds git at work."""
        names = self._trees.listing(present.entry(present.own))
        own = [join(present.own, name) for name in names if _GITS_OWN_LOCK.fullmatch(name)]
        branches = [branch + b".lock" for branch in (present.branch(), goal.branch()) if branch]
        differing = (each.path for each in self._trees.diff(present.tree, goal.tree))
        paths = {path for path in (*own, *branches, *differing) if path.endswith(b".lock")}
        locks: dict[bytes, Entry | None] = {}
        for path in paths:
            now, then = present.entry(path), goal.entry(path)
            if FILE not in [each.kind for each in (now, then) if each]:
                continue
            is_theirs = any(after.entry(path) == now != before.entry(path) for before, after in edits)
            locks[path] = now if is_theirs else None
            if now:
                self.locks.setdefault(root, {})[join(directory, path)] = directory
        return self._trees.apply(goal.tree, locks) if locks else goal.tree

    def _directory_of(self, path: bytes) -> bytes | None:
        """The nearest that holds the path. That of a submodule or a bare repository is not called `.git`."""
        for each in filter(None, (path, *ancestors(path))):
            if each not in self._is_git:
                sides = [self._inside(snapshot, each) for snapshot in self._sides]
                is_named = os.path.basename(each) == b".git" and any(is_directory(side.tree) for side in sides)
                self._is_git[each] = is_named or any(side.exists() for side in sides)
            if self._is_git[each]:
                return each
        return None

    def _is_shared(self, repository: Repository, directory: bytes) -> bool:
        """Whether it has a worktree that is not rewound along with it."""
        rules, inside = Rules(self._present.rules), self._workspace + b"/"
        return any(
            not location.startswith(inside) or rules.cover(location.removeprefix(inside), False)
            for location in repository.worktree_locations(join(self._workspace, directory))
        )

    def _inside(self, snapshot: Snapshot, directory: bytes) -> Repository:
        return Repository(self._trees, self._trees.lookup(snapshot.workspace, directory))

    def _linked(self, snapshot: Snapshot) -> Repository:
        common, own = git.split_worktree(self._target.worktree or snapshot.worktree or b"")
        return Repository(self._trees, snapshot.trees.get(common) if common else None, own)
