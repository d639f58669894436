"""Carries out a plan, and takes back as much of it as was done."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

from agentrewind._environment.files.plan import Plan
from agentrewind._environment.files.root import Resources
from agentrewind._environment.files.tree import SYMLINK, Entry, PathChange, ancestors, is_directory
from agentrewind._sandbox.guest.write import Metadata, Writer
from agentrewind._store import blobs


class Restore:
    def __init__(self, resources: Resources, plan: Plan) -> None:
        self._resources, self._trees = resources, resources.trees
        self._plan = plan
        self._done: dict[bytes, Entry | None] = {}
        self._disturbed: list[bytes] = []
        """Directories whose metadata may have changed, even if the step failed."""

    def run(self, also_stamp: Iterable[bytes] = ()) -> None:
        plan, lookup = self._plan, self._trees.lookup
        directories = plan.directories()
        with self._writer() as writer:
            for path in directories:
                if is_directory(lookup(plan.present, path)):
                    self._disturbed.append(path)
                    writer.unlock(path)
            for path, old, new in reversed(plan.changes):
                if old and (new is None or is_directory(old) != is_directory(new)):
                    with self._step(path, None):
                        writer.remove(path, is_directory(old))
            for path, old, new in plan.changes:
                if new and not (is_directory(old) and is_directory(new)):
                    with self._step(path, new):
                        self._create(writer, path, new)

            changed = {path for path, _, new in plan.changes if is_directory(new)}
            if not self._resources.sandbox.is_local:
                # Copying a directory up from the image may alter the mtimes of those above it.
                changed.update(above for path in (*directories, *changed) for above in ancestors(path))
            removed = {path for path, _, new in plan.changes if not is_directory(new)}
            for path in sorted({*changed, *directories, *also_stamp} - removed, reverse=True):
                # A directory that stays for what it holds is not in the goal.
                entry = lookup(plan.goal, path) or lookup(plan.present, path)
                if entry and is_directory(entry):
                    self._disturbed.append(path)
                    with self._step(path, entry):
                        writer.set_directory(path, self._metadata(entry))

    def roll_back(self) -> None:
        """Writes nothing to the store, whose disk may be the reason for it."""
        plan, trees = self._plan, self._trees
        changes = [PathChange(path, self._done[path], trees.lookup(plan.present, path)) for path in sorted(self._done)]
        changes = [change for change in changes if change.old or change.new]
        back = _WayBack(plan.location, plan.present, plan.present, False, changes, self._links_back(changes))
        with self._writer() as writer:
            for path, now, _ in changes:
                if is_directory(now):
                    with suppress(FileNotFoundError):
                        writer.unlock(path)
        back.absent = {path for path, now, _ in changes if not is_directory(now)}
        Restore(self._resources, back).run(also_stamp=self._disturbed)

    def _links_back(self, changes: list[PathChange]) -> dict[bytes, bytes]:
        """A name of a hard-link group rejoins one that the restore did not reach, if there is any."""
        linked = {path: entry.link for path, _, entry in changes if entry and entry.link}
        holders: dict[bytes, bytes] = {}
        for path, _, entry in self._trees.diff(None, self._plan.present) if linked else ():
            if entry and entry.link and path not in self._done:
                holders[entry.link] = path
        return {path: holders[group] for path, group in linked.items() if holders.setdefault(group, path) != path}

    @contextmanager
    def _step(self, path: bytes, result: Entry | None) -> Iterator[None]:
        # Noted first, because Ctrl-C may come just after the call. Only an error says that it did not happen.
        before = {path: self._done[path]} if path in self._done else {}
        self._done[path] = result
        try:
            yield
        except Exception as error:
            del self._done[path]
            self._done.update(before)
            if isinstance(error, OSError):
                error.filename = path
            raise

    def _create(self, writer: Writer, path: bytes, entry: Entry) -> None:
        if path in self._plan.links and writer.link(path, self._plan.links[path]):
            return
        if is_directory(entry):
            writer.make_directory(path)
        elif entry.kind == SYMLINK:
            writer.write_symlink(path, self._trees.objects.get(entry.ref), self._metadata(entry))
        else:
            ref = self._resources.image.stored(path, entry) if self._resources.image else entry.ref
            writer.write_file(path, blobs.read(self._trees.objects, ref), self._metadata(entry))

    def _writer(self) -> "closing[Writer]":
        return closing(self._resources.sandbox.load_as_root(Writer, self._plan.location))

    def _metadata(self, entry: Entry) -> Metadata:
        return Metadata(entry.mode, entry.uid, entry.gid, None if self._plan.fresh else entry.mtime)


class _WayBack(Plan):
    absent: set[bytes]
    """Directories of the tree `present` that are not there now."""

    def directories(self) -> list[bytes]:
        return [path for path in super().directories() if path not in self.absent]
