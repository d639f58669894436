"""Reads a run's files from the store alone, so that neither its workspace nor its container is needed."""

from contextlib import suppress
from functools import cache, partial

from agentrewind._environment.files import text
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import FILE, Entry, PathChange, Trees, is_directory
from agentrewind._errors import DamagedStore
from agentrewind._run.history import History
from agentrewind._store import tables
from agentrewind._store.dropped import is_dropped
from agentrewind._store.objects import NODE
from agentrewind._view.secrets import Secrets


class OnlyInImage(Exception):
    """The store has only a reference into the container's image."""


class SavedFiles:
    def __init__(self, history: History) -> None:
        self._history, self._objects = history, history.store.objects
        self._copies = tables.load_image_copies(history.store.db, history.run.id)
        self._load = cache(partial(Snapshot.load, self._objects))
        self._whole = True
        self.trees = Trees(self._objects)

    def snapshot(self, number: int) -> Snapshot:
        return self._load(self._history.checkpoints[number].files)

    def lines(self, path: bytes, entry: Entry | None) -> list[str] | None:
        """None if it is binary or very long."""
        if entry and entry.kind == FILE and entry.ref.startswith(NODE) and self._objects.node(entry.ref):
            if path not in self._copies:
                raise OnlyInImage
            entry = entry._replace(ref=self._copies[path])
        return text.lines(self._objects, entry)

    def teach(self, secrets: Secrets) -> bool:
        """Pass on every version of each file that has a secret's name. Returns whether none was lost to damage."""
        earlier = None
        for record in self._history.checkpoints:
            # Its messages may quote a secret that only its files could have told of.
            self._whole &= not is_dropped(record)
            try:
                before, earlier = earlier, self.snapshot(record.id).workspace
                for path, _, entry in self.trees.diff(before, earlier, self._is_unreadable):
                    if entry and entry.kind == FILE and secrets.hides_path(path):
                        self._teach_file(secrets, path, entry)
            except DamagedStore:
                self._whole = False
        return self._whole

    def _teach_file(self, secrets: Secrets, path: bytes, entry: Entry) -> None:
        try:
            with suppress(OnlyInImage):
                secrets.learn(path, "".join(self.lines(path, entry) or ()))
        except DamagedStore:
            self._whole = False

    def _is_unreadable(self, change: PathChange) -> bool:
        """One damaged directory must not end the search of the others."""
        damaged = any(each and is_directory(each) and not self._objects.is_whole(each.ref) for each in change[1:])
        self._whole &= not damaged
        return damaged
