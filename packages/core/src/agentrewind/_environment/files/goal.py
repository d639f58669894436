"""Works out the state to restore: the target, plus whatever must survive the rewind."""

import os
from dataclasses import dataclass, field, replace

from agentrewind._environment.files import git
from agentrewind._environment.files.changes import captured, differs
from agentrewind._environment.files.snapshot import WORKSPACE, Snapshot
from agentrewind._environment.files.tree import Entry, Trees, ancestors, is_directory, is_within, join
from agentrewind._errors import RewindError
from agentrewind._patterns import to_rules
from agentrewind._sandbox.guest.rules import Rules
from agentrewind._text import shown


@dataclass
class Goal:
    snapshot: Snapshot
    kept: list[bytes] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)
    foreign: list[bytes] = field(default_factory=list)
    """Other people's changes that stay."""
    notes: list[str] = field(default_factory=list)


class GoalBuilder:
    def __init__(self, trees: Trees, workspace: bytes, present: Snapshot, target: Snapshot) -> None:
        self._trees = trees
        self._workspace = workspace
        self._present = present
        self._target = target
        self._tree = target.workspace
        self._goal = Goal(target)
        self._mixed: set[bytes] = set()
        """Git directories that hold something kept."""
        self._positions: dict[bytes, Snapshot] = {}
        """For a git directory, where its HEAD and branch come from, if not from the target."""
        self._is_git: dict[bytes, bool] = {}

    def keep_foreign(self, before: Snapshot, after: Snapshot) -> None:
        """Someone else turned `before` into `after`. Their version of each path wins."""
        diff = self._trees.diff(before.workspace, after.workspace)
        paths = [change.path for change in captured(diff) if differs(change)]
        moved = set()
        for directory in filter(None, set(map(self._git_directory, paths))):
            if self._repository(before, directory).position() != self._repository(after, directory).position():
                moved.add(directory)
                self._positions[directory] = after
            elif is_directory(self._trees.lookup(before.workspace, directory)):
                # `git status` rewrites the index, and editors run it all the time.
                paths = [path for path in paths if path not in (directory + b"/index", directory + b"/index.lock")]
        if after.worktree and self._linked(before).position() != self._linked(after).position():
            self._positions[b".git"] = after
            self._goal.foreign.append(b".git")
        self._tree = self._trees.graft(self._tree, after.workspace, paths, deep=False)
        self._tree = self._trees.graft(self._tree, after.workspace, moved)
        self._mixed.update(filter(None, map(self._git_directory, paths)))
        self._goal.foreign += [path for path in paths if not is_directory(self._trees.lookup(after.workspace, path))]

    def keep(self, item: str) -> None:
        """A path that exists on either side is taken literally, and anything else as a gitignore pattern."""
        present, path = self._present.workspace, os.fsencode(os.path.normpath(item)).lstrip(b"/")
        path = b"" if path == b"." else path
        if self._trees.lookup(present, path) or self._trees.lookup(self._tree, path):
            paths = [path]
        else:
            pattern = item[1:] if item.startswith("./") else item
            paths = self._matching(pattern, self._tree)
            if not paths and not self._matching(pattern, None):
                self._goal.unmatched.append(item)
        self._goal.kept += paths
        self._tree = self._trees.graft(self._tree, present, paths)
        self._mixed.update(filter(None, map(self._git_directory, paths)))
        for path in paths:
            directory = self._git_directory(path or b".git")
            if directory and (path in (b"", directory) or is_within(path, directory + b"/refs")):
                self._positions[directory] = self._present

    def finish(self) -> Goal:
        changes = self._trees.diff(self._present.workspace, self._tree, lambda change: not is_directory(change.old))
        for directory in sorted(c.path for c in changes if self._git_directory(c.path) == c.path):
            self._respect_repository(directory)
        trees = {WORKSPACE: self._tree}
        if self._target.worktree:
            trees[git.split_worktree(self._target.worktree)[0]] = self._linked_goal()
        return replace(self._goal, snapshot=replace(self._target, trees=trees))

    def _git_directory(self, path: bytes) -> bytes | None:
        """The nearest that holds the path. That of a submodule or a bare repository is not called `.git`."""
        for each in filter(None, (path, *ancestors(path))):
            if each not in self._is_git:
                self._is_git[each] = os.path.basename(each) == b".git" or self._repository(self._present, each).exists()
            if self._is_git[each]:
                return each
        return None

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

    def _respect_repository(self, directory: bytes) -> None:
        present = self._repository(self._present, directory)
        wanted = self._repository(self._positions.get(directory, self._target), directory)
        goal = present.edit(self._trees.lookup(self._tree, directory))
        if present.text(b"HEAD") is None:
            return
        shared = self._is_shared(present, directory) or self._is_shared(wanted, directory)
        if not is_directory(goal.tree):
            if shared:
                self._tree = self._trees.graft(self._tree, self._present.workspace, [directory])
                self._goal.notes.append(f"{shown(directory)} stays, because another worktree depends on it.")
            return
        if shared:
            git.require_loose_refs(present, wanted)
            goal = git.with_shared_refs(goal, present)
        if shared or directory in self._mixed:
            goal = git.with_own_branches(git.with_every_object(goal, present), present, wanted, self._goal.notes)
            self._tree = self._trees.apply(self._tree, {directory: goal.tree})

    def _is_shared(self, repository: git.Repository, directory: bytes) -> bool:
        """Whether it has a worktree that is not rewound along with it."""
        rules, inside = Rules(self._present.rules), self._workspace + b"/"
        return any(
            not location.startswith(inside) or rules.cover(location.removeprefix(inside), False)
            for location in repository.worktree_locations(join(self._workspace, directory))
        )

    def _linked_goal(self) -> Entry | None:
        present, wanted = (self._linked(self._present), self._linked(self._positions.get(b".git", self._target)))
        if present.text(b"HEAD") is None:
            self._goal.notes.append("The repository that this git worktree belonged to is gone.")
            return present.tree
        git.require_loose_refs(present, wanted)
        return git.with_own_branches(present.take(wanted, wanted.own), present, wanted, self._goal.notes).tree

    def _repository(self, snapshot: Snapshot, directory: bytes) -> git.Repository:
        return git.Repository(self._trees, self._trees.lookup(snapshot.workspace, directory))

    def _linked(self, snapshot: Snapshot) -> git.Repository:
        common, own = git.split_worktree(self._target.worktree or snapshot.worktree or b"")
        return git.Repository(self._trees, snapshot.trees.get(common) if common else None, own)
