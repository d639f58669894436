"""A copy of a local workspace, which goes from one snapshot to another as a rewind would take the real one."""

import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from agentrewind._environment.files import git
from agentrewind._environment.files.git_goal import GitGoal
from agentrewind._environment.files.plan import Plan, make_plan
from agentrewind._environment.files.restore import Restore
from agentrewind._environment.files.root import Resources, Root, ScanSettings
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.times import Times
from agentrewind._environment.files.tree import FILE, SYMLINK, Entry, Trees, is_directory, is_uncaptured
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.copying import Copier, remove
from agentrewind._sandbox.guest.rules import Rules
from agentrewind._sandbox.guest.scan import EXCLUDED
from agentrewind._sandbox.guest.write import Writer
from agentrewind._sandbox.local.namespace import Layer
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._store.passing import PassingObjects
from agentrewind._store.store import Store
from agentrewind._text import shown, size


class ScratchCopy:
    """Call its methods while using the store. Nothing of it is written there."""

    def __init__(self, store: Store, sandbox: Sandbox, directory: Path, *, fresh_mtimes: bool, journal: bool) -> None:
        self.path = os.fsencode(directory / "files")
        self.layers: list[Layer] = []
        """What a command needs besides, to find the workspace whole."""
        self.mounted: list[bytes] = []
        """The excluded paths that are too large to copy."""
        self.absent: list[bytes] = []
        """What could not be saved, such as a socket."""
        self._sandbox, self._directory, self._fresh = sandbox, directory, fresh_mtimes
        self._trees = Trees(PassingObjects(store.objects))
        self._resources = Resources(store, self._trees, sandbox, None, lambda *_: None)
        self._scan = ScanSettings(journal=journal)
        self._stack = ExitStack()

    def close(self) -> None:
        self._stack.close()

    def start_as(self, present: Snapshot) -> None:
        """With the present's own times, as excluded build outputs are judged against those."""
        self._write(self.path, present.workspace)
        left_out = self._uncaptured(None, present.workspace)
        self._excluded = [path for path, reason in left_out.items() if reason == EXCLUDED]
        self.absent = sorted(left_out.keys() - self._excluded)
        copier = self._sandbox.load_in_helper(Copier, self._sandbox.root, self.path, self._excluded)
        self._copier = self._stack.enter_context(closing(copier))
        self._require_space(self._copier.size())
        self._rules, self._worktree = present.rules, present.worktree
        self._is_top_of_git = git.dot_git(self._trees, present.workspace) is not None
        self._git_files = self._captured(present.trees[self._git_directory]) if self._worktree else set()
        self._lay_out(None)
        self._root = self._stack.enter_context(closing(Root(self._resources, self.path, present.rules, self._scan)))
        self._start = self._root.capture(full=False, only=None)

    def go_to(self, target: Snapshot) -> None:
        """Nothing that the last command did stays, not even in excluded paths."""
        root = self._root
        self._copier.remove_changed()
        root.capture(full=False, only=None)
        strays = self._uncaptured(self._start, root.tree).keys() - self._excluded
        if going := sorted(strays | self._in_the_way(target), reverse=True):
            for path in going:
                remove(os.path.join(self.path, path))
            self._copier.remove_changed()
            root.capture(full=False, only=None)
        plan = Plan(self.path, root.tree, target.workspace, self._fresh, target.has_attributes)
        make_plan(self._trees, plan, map(Rules, (self._rules, target.rules)), {})
        if self._fresh:
            with closing(self._sandbox.load_in_helper(Writer, self._sandbox.root)) as writer:
                plan.times = Times(self._trees, plan, self._tracks(target), b"", writer).choose((), writer.now())
        Restore(self._resources, plan).run(is_durable=False)
        self._lay_out(
            target.trees[self._git_directory] if self._worktree and target.worktree == self._worktree else None
        )

    @property
    def _git_directory(self) -> bytes:
        return git.split_worktree(self._worktree or b"")[0]

    def _lay_out(self, git_files: Entry | None) -> None:
        """A git directory outside the workspace gets the HEAD, index and branches that it had then."""
        for changes_of_last in self._directory.glob("layer-*"):
            remove(changes_of_last)
        self.mounted = self._copier.make_missing()
        self.layers = [
            Layer([os.path.join(self._sandbox.root, path)], os.path.join(self.path, path), self._changes(count), [])
            for count, path in enumerate(self.mounted)
        ]
        if not self._worktree:
            return
        sources, hidden, changes = [self._git_directory], list[bytes](), self._changes("git")
        then = changes + b"/then"
        if git_files:
            self._write(then, git_files)
            sources.insert(0, then)
            hidden = sorted(self._git_files - self._captured(git_files), reverse=True)
        hidden = [os.path.join(self._git_directory, path) for path in hidden]
        # Below the top, git would move real files beside the workspace into a stash that is then thrown away.
        self.layers.append(Layer(sources, self._git_directory, changes, hidden, is_writable=self._is_top_of_git))

    def _write(self, location: bytes, tree: Entry | None) -> None:
        """Into a new directory."""
        plan = make_plan(self._trees, Plan(location, None, tree, fresh=False), (), {})
        self._require_space(sum(new.size for path, _, new in plan.changes if new and path not in plan.links))
        Restore(self._resources, plan).run(is_durable=False)

    def _require_space(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self._directory).free):
            raise RewindError(
                f"A scratch copy of the workspace needs {size(needed)} on the disk of {shown(self._directory.parent)}, "
                f"and {size(free)} is free. Free some space."
            )

    def _in_the_way(self, target: Snapshot) -> set[bytes]:
        """The directories where the target has a file. A rewind would refuse, if they hold excluded paths."""
        changes = self._trees.diff(self._root.tree, target.workspace)
        return {path for path, old, new in changes if is_directory(old) and new and new.kind in (FILE, SYMLINK)}

    def _uncaptured(self, before: Entry | None, tree: Entry | None) -> dict[bytes, str]:
        """Those that are new, each with the reason."""
        return {path: new.kind for path, _, new in self._trees.diff(before, tree) if new and is_uncaptured(new)}

    def _captured(self, tree: Entry | None) -> set[bytes]:
        return {path for path, _, entry in self._trees.diff(None, tree) if not is_uncaptured(entry)}

    def _changes(self, name: int | str) -> bytes:
        directory = self._directory / f"layer-{name}"
        for each in ("upper", "work"):
            (directory / each).mkdir(parents=True)
        return os.fsencode(directory)

    def _tracks(self, target: Snapshot) -> Callable[[bytes], bool]:
        return GitGoal(self._trees, self._sandbox.root, target, target, lambda *_: False).tracks()
