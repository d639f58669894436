"""Carries out a plan, and takes back as much of it as was done."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache
from typing import Any, NamedTuple

from agentrewind._environment.files.contents import BatchSize
from agentrewind._environment.files.plan import Plan
from agentrewind._environment.files.root import Resources
from agentrewind._environment.files.tree import (
    SYMLINK,
    Entry,
    PathChange,
    ancestors,
    is_directory,
    is_uncaptured,
    parent,
)
from agentrewind._sandbox.guest.write import Identity, Metadata, Writer
from agentrewind._sandbox.sandbox import SandboxLost, later
from agentrewind._store import blobs


class _Write(NamedTuple):
    path: bytes
    result: Entry | None
    """What the path is afterwards."""
    method: str
    arguments: tuple[Any, ...]
    is_noted: bool = True


class _Batches:
    """Sends writes to the helper many at a time, and notes in `done` all that may have happened."""

    def __init__(self, writer: Writer, done: dict[bytes, Entry | None], most: BatchSize) -> None:
        self._writer, self._done, self._most = writer, done, most
        self.not_linked: list[_Write] = []
        """The links that the system would not make."""
        self._writes: list[_Write] = []
        self._bytes = 0

    def add(self, path: bytes, result: Entry | None, method: str, *arguments: Any, is_noted: bool = True) -> None:
        if len(self._writes) >= self._most.files or self._bytes >= self._most.size:
            self.send()
        self._writes.append(_Write(path, result, method, (path, *arguments), is_noted))
        self._bytes += result.size if result else 0

    def send(self, *chunks: Iterator[bytes], behind: Callable[[], object] = bool) -> None:
        """`behind` makes calls that travel with these."""
        writes, self._writes, self._bytes = self._writes, [], 0
        # Noted first: after Ctrl-C or the helper's death, nobody knows how far it came. Only an error says that.
        before = {each.path: self._done[each.path] for each in writes if each.path in self._done}
        self._note(writes)
        calls = [(each.method, each.arguments) for each in writes]
        results = later(self._writer.perform, calls, *chunks) if writes else list
        behind()
        outcomes = results()
        if outcomes and isinstance(last := outcomes[-1], OSError):
            for each in writes:
                self._done.pop(each.path, None)
            self._done.update(before)
            self._note(writes[: len(outcomes) - 1])
            last.filename = writes[len(outcomes) - 1].path
            raise last
        self.not_linked += [each for each, outcome in zip(writes, outcomes, strict=True) if outcome is False]

    def _note(self, writes: list[_Write]) -> None:
        self._done.update((each.path, each.result) for each in writes if each.is_noted)


class Restore:
    def __init__(self, resources: Resources, plan: Plan) -> None:
        self._resources, self._trees, self._sandbox = resources, resources.trees, resources.sandbox
        self._plan = plan
        self._done: dict[bytes, Entry | None] = {}
        self._disturbed: list[bytes] = []
        """Directories whose metadata may have changed, even if the write failed."""
        self._originals: Callable[[], dict[bytes, Identity | None]] = dict
        """Gives the identity of each file that is to go."""
        self._stamped: list[bytes] = []
        self.refused: dict[bytes, list[bytes]] = {}
        """The attributes that could not be set, by path."""

    def run(self, also_stamp: Iterable[bytes] = (), *, is_durable: bool = True) -> None:
        """A batch that is cut short must be taken back by the same writes, however far it came."""
        plan, lookup = self._plan, self._trees.lookup
        directories = plan.directories()
        with self._sandbox.writing(), self._writer() as writer:
            batches = _Batches(writer, self._done, self._resources.batch)
            # From afar they go together, which only a path that changes its kind forbids.
            end_stage = bool if self._sandbox.is_far else batches.send
            for path in directories:
                if is_directory(entry := lookup(plan.present, path)):
                    self._disturbed.append(path)
                    batches.add(path, entry, "unlock")
            end_stage()
            files = [
                path for path, old, _ in plan.changes if old and not is_directory(old) and path not in plan.in_place
            ]
            identities = later(writer.identities, files)
            self._originals = lambda: dict(zip(files, identities(), strict=True))
            removals = [c for c in plan.changes if c.old and (not c.new or is_directory(c.old) != is_directory(c.new))]
            for path, old, _ in reversed(removals):
                batches.add(path, None, "remove", is_directory(old))
            (batches.send if any(change.new for change in removals) else end_stage)()
            for path, old, new in plan.changes:
                if path in plan.links:
                    batches.add(path, new, "link", plan.links[path])
                elif new and not (is_directory(old) and is_directory(new)):
                    self._create(batches, path, new)
            end_stage()

            written = [path for path, _, new in plan.changes if new and not is_directory(new)]
            timed = {path: lookup(plan.present, path) for path in plan.times.keys() - {c.path for c in plan.changes}}
            self._stamped = [path for path, entry in timed.items() if entry and not is_uncaptured(entry)]
            for path in self._stamped:
                batches.add(path, None, "set_time", plan.times[path], is_noted=False)
            end_stage()

            changed = {path for path, _, new in plan.changes if is_directory(new)}
            if not self._sandbox.is_local:
                # Copying a directory up from the image may alter the mtimes of those above it.
                changed.update(above for path in (*directories, *changed) for above in ancestors(path))
            removed = {path for path, _, new in plan.changes if not is_directory(new)}
            stamped = sorted({*changed, *directories, *also_stamp} - removed, reverse=True)
            # Otherwise a power cut could leave the record of a rewind without its files.
            unsynced = [*written, *self._stamped, *sorted({*changed, *directories} - removed)] if is_durable else []
            self._finish(batches, writer, stamped, unsynced)
            if batches.not_linked:
                for path in sorted({parent(each.path) for each in batches.not_linked}):
                    batches.add(path, None, "unlock", is_noted=False)
                for each in batches.not_linked:
                    assert each.result
                    self._create(batches, each.path, each.result)
                self._finish(batches, writer, stamped, unsynced)

    def _finish(self, batches: _Batches, writer: Writer, directories: list[bytes], unsynced: list[bytes]) -> None:
        plan, lookup = self._plan, self._trees.lookup
        for path in directories:
            # A directory that stays for what it holds is not in the goal.
            entry = lookup(plan.goal, path) or lookup(plan.present, path)
            if entry and is_directory(entry):
                self._disturbed.append(path)
                batches.add(path, entry, "set_directory", self._metadata(path, entry))
        finish = cache(lambda: later(writer.finish, unsynced))
        batches.send(behind=finish)
        self.refused = finish()()

    def roll_back(self) -> None:
        """Writes nothing to the store, whose disk may be the reason for it."""
        plan, trees, originals = self._plan, self._trees, {}
        with suppress(SandboxLost):
            originals = self._originals()
        with self._sandbox.writing(), self._writer() as writer:
            for path in sorted(self._done):
                if is_directory(self._done[path]):
                    with suppress(FileNotFoundError):
                        writer.unlock(path)
            # A batch that was cut short may not have reached a file, which a program may have open.
            files = [path for path in self._done if originals.get(path)]
            for path, identity in zip(files, writer.identities(files), strict=True):
                if _is_original(identity, originals[path], self._done[path]):
                    del self._done[path]
        changes = [PathChange(path, self._done[path], trees.lookup(plan.present, path)) for path in sorted(self._done)]
        changes = [change for change in changes if change.old or change.new]
        back = _WayBack(plan.location, plan.present, plan.present, False, True, changes, self._links_back(changes))
        back.in_place = plan.in_place
        back.times = {path: entry.mtime for path in self._stamped if (entry := trees.lookup(plan.present, path))}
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

    def _create(self, batches: _Batches, path: bytes, entry: Entry) -> None:
        objects, image = self._trees.objects, self._resources.image
        if is_directory(entry):
            batches.add(path, entry, "make_directory")
        elif entry.kind == SYMLINK:
            batches.add(path, entry, "write_symlink", objects.get(entry.ref), self._metadata(path, entry))
        else:
            chunks = blobs.read(objects, image.stored(path, entry) if image else entry.ref)
            is_large = entry.size > (self._resources.batch.size if self._sandbox.is_far else blobs.WHOLE_FILE)
            method = "overwrite_file" if path in self._plan.in_place else "write_file"
            if path in self._plan.in_place:
                # Unlike a rename, this can fail half way.
                self._done[path] = entry
            batches.add(path, entry, method, None if is_large else list(chunks), self._metadata(path, entry))
            if is_large:
                batches.send(chunks)

    def _writer(self) -> "closing[Writer]":
        return closing(self._sandbox.load_in_helper(Writer, self._plan.location))

    def _metadata(self, path: bytes, entry: Entry) -> Metadata:
        plan, attributes = self._plan, entry.attributes
        if not plan.knows_attributes and (old := self._trees.lookup(plan.present, path)) and old.kind == entry.kind:
            attributes = old.attributes
        mtime = plan.times.get(path, None if plan.fresh else entry.mtime)
        return Metadata(entry.mode, entry.uid, entry.gid, mtime, attributes)


def _is_original(now: Identity | None, before: Identity | None, replacement: Entry | None) -> bool:
    """Its program may have written to it since. The inode alone would not do, as some file systems go by the name."""
    if not (now and before and now.inode == before.inode):
        return False
    return now == before or not replacement or now.size != replacement.size


class _WayBack(Plan):
    absent: set[bytes]
    """Directories of the tree `present` that are not there now."""

    def directories(self) -> list[bytes]:
        return [path for path in super().directories() if path not in self.absent]
