"""A live run: it holds the workspace's lock, and is the only writer of its record."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentrewind._environment.processes.activity import NOTE, Activity
from agentrewind._errors import DamagedStore, RewindError
from agentrewind._plugins import emit
from agentrewind._run import opening
from agentrewind._run.environment import Environment
from agentrewind._run.history import History
from agentrewind._sandbox.workspace import PathName, Workspace, reach
from agentrewind._store import blobs, records
from agentrewind._store.objects import Ref
from agentrewind._store.records import (
    CheckpointKind,
    CheckpointRecord,
    Cursor,
    EffectRecord,
    MarkRecord,
    MoveRecord,
    Record,
)
from agentrewind._store.store import Store, StorePath, locate
from agentrewind._text import some

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource
    from agentrewind._mirror.mirror import Mirror

_PATHS_LISTED = 20


class LiveRun:
    """Used by one thread at a time."""

    def __init__(
        self,
        name: str,
        workspace: Workspace,
        store: StorePath,
        config: "ConfigSource | None",
        harness: str | None = None,
        protected: Iterable[PathName] = (),
        moving: bool = False,
        withheld: Collection[str] = (),
        variables: Mapping[str, str] | None = None,
    ) -> None:
        opening.require_name(name)
        self.name = name
        store_path = locate(store)
        with ExitStack() as stack:
            self.sandbox = stack.enter_context(closing(reach(workspace)))
            self.sandbox.variables = variables or {}
            self.workspace = self.sandbox.name
            for path in self.sandbox.host_paths:
                opening.require_safe(path, store_path)
            config = self._with_safe_mirror(config)
            self._workspace_lock = opening.lock_workspace(self.sandbox, name, store_path)
            stack.callback(self._workspace_lock.release)
            self.store = Store(store_path)
            stack.callback(self.store.close)
            self.config = opening.enrol(self.store, name, self.sandbox, config, harness, protected, moving)
            self.history = History(self.store, name)
            if self.history.run.settings.get("pulled"):
                self._judge_pulled(is_vouched_for=bool(harness) or config is not None)
            self.activity = Activity(
                self.sandbox, self.history.run.id, self.config.services, self.cursor.notes, withheld
            )
            stack.callback(self.activity.close)
            self.environment = Environment(self.history, self.sandbox, self.config, self.activity)
            stack.callback(self.environment.files.reset)
            self._mirror = self._start_mirror()
            self._resources = stack.pop_all()
        self.closed = False
        self._stale = False
        self._has_looked = False
        self._mended: object = None
        """The store's doubts when the workspace was last read in full."""
        self._reported: set[str] = set()

    def close(self) -> None:
        self.closed = True
        try:
            self._resources.close()
        except KeyboardInterrupt:
            # The step that it landed in is not run again, and that may have been this one.
            self._workspace_lock.release()
            raise
        finally:
            # Last, so that nobody waits for the workspace while this waits for the network.
            mirror, self._mirror = self._mirror, None
            if mirror:
                mirror.close(len(self.history.checkpoints))

    def interrupted(self) -> None:
        """For a caller that stays open after Ctrl-C, which can land between a `with` and its clean-up."""
        self._stale = True
        self.store.let_go()

    @property
    def cursor(self) -> Cursor:
        return self.history.run.cursor

    @contextmanager
    def working(self) -> Iterator[None]:
        """After any failure inside, what is in memory may be ahead of the store or behind it."""
        if self.closed:
            raise RewindError(f"The run {self.name} is closed. Open it again.")
        try:
            with self.store.using():
                if self._stale:
                    acting, self.history = self.cursor.acting, History(self.store, self.name)
                    self.cursor.acting |= acting
                    self.environment.files.reset()
                    self._mended = None
                    self._stale = False
                yield
        except GeneratorExit:
            # Stranded by Ctrl-C before or after the work, and collected at some later time.
            raise
        except BaseException:
            self._stale = True
            raise

    def despite_damage[T](self, work: Callable[[], T]) -> T:
        """Work that runs into damage gets a second try, which stores again whatever the workspace still has."""
        with self.working():
            try:
                with self.working():
                    return work()
            except DamagedStore:
                with self.working():
                    return work()

    def commit(self, cursor: Cursor, *written: Record, durable: bool = False) -> None:
        run = self.history.run
        if self.activity.in_use:
            cursor = self.noted(cursor, {NOTE: self.activity.shell.note})
        with self.working(), self.store.commit(durable=durable):
            for record in written:
                records.save(self.store.db, run.id, record)
            records.save_cursor(self.store.db, run.id, cursor)
            self.environment.files.save_stats()
            if cursor.files and cursor.files is not run.cursor.files and not self._has_looked:
                self._take_over(cursor.files)
            run.cursor = cursor
            for record in written:
                self._remember(record)
        if self._mirror and not all(isinstance(record, MarkRecord) for record in written):
            self._mirror.notify()

    def note(self, **notes: Any) -> None:
        with self.working():
            self.commit(self.noted(self.cursor, notes))

    @staticmethod
    def noted(cursor: Cursor, notes: dict[str, Any]) -> Cursor:
        """None removes a note."""
        return replace(cursor, notes={k: v for k, v in (cursor.notes | notes).items() if v is not None})

    def look(self, *, full: bool = False, covering: Ref | None = None) -> tuple[Cursor, Ref]:
        """Capture the files. What changed while none of the run's tools or processes ran is someone else's."""
        objects = self.store.objects
        if objects.doubts and objects.doubts != self._mended:
            # A file that has not changed may have lost its copy.
            self.environment.files.reset()
            with objects.mending():
                self.environment.capture_files(full=True)
            self._mended = objects.doubts
        cursor, files = self.cursor, self.environment.capture_files(full=full, covering=covering)
        foreign = cursor.foreign
        if cursor.files and cursor.files != files and not (cursor.acting or cursor.notes.get("busy")):
            foreign = [*foreign, [cursor.files, files]]
        cursor = self.noted(cursor, {"busy": bool(self.activity.alive) or None})
        return replace(cursor, files=files, foreign=foreign), files

    def set_acting(self, acting: bool, **notes: Any) -> None:
        """Call just before the run's tools start, and when they have stopped."""
        try:
            with self.working():
                self.commit(self.noted(replace(self.look()[0], acting=acting), notes))
        finally:
            # In doubt a change is the agent's: reverting it can be undone, but keeping it spoils the rewind.
            self.cursor.acting |= acting

    def put_context(self, context: Any) -> Ref | None:
        return None if context is None else blobs.put_json(self.store.objects, context)

    def draft(
        self, cursor: Cursor, files: Ref, kind: CheckpointKind, label: str | None, notes: dict[str, Any]
    ) -> tuple[Cursor, CheckpointRecord]:
        """A checkpoint of what `cursor` has seen, and the cursor that follows it."""
        part = self.environment.files
        before = files if cursor.head is None else self.history.checkpoints[cursor.head].files
        try:
            changed, versions = part.changed(before, files)
        except DamagedStore:
            if not self._mended:
                raise
            # The present is whole, so the damage is the parent's, and must not stop every later checkpoint.
            changed, versions = [], {}
        record = CheckpointRecord(
            id=len(self.history.checkpoints),
            parent=cursor.head,
            created=time.time(),
            kind=kind,
            label=label,
            files=files,
            parts=self.environment.capture_parts(),
            context=cursor.context,
            foreign=cursor.foreign if cursor.head is not None else [],
            changed=changed[:_PATHS_LISTED],
            changed_count=len(changed),
            versions={name: versions[name] for name in changed[:_PATHS_LISTED] if name in versions},
            uncaptured=part.uncaptured()[:_PATHS_LISTED],
            notes=notes,
        )
        return replace(cursor, head=record.id, foreign=[]), record

    def checkpoint(
        self,
        kind: CheckpointKind,
        context: Any,
        *,
        label: str | None = None,
        notes: dict[str, Any] | None = None,
        run_notes: dict[str, Any] | None = None,
        first: bool = False,
    ) -> CheckpointRecord:
        """`first` starts a new conversation. A harness's context is inherited if none is given."""

        def save() -> CheckpointRecord:
            inherits = context is None and self.history.run.settings["harness"]
            saved = self.cursor.context if inherits else self.put_context(context)
            cursor, files = self.look()
            cursor = replace(cursor, context=saved, acting=False, head=None if first else cursor.head)
            cursor, record = self.draft(cursor, files, kind, label, notes or {})
            self.commit(self.noted(cursor, run_notes or {}), record)
            return record

        record = self.despite_damage(save)
        if new := [each for each in record.uncaptured if each not in self._reported]:
            self._reported.update(new)
            emit("warning", self.name, message=f"Not saved, and left alone by a rewind: {some(new, 5)}.")
        emit("checkpoint", self.name, checkpoint=record.id, changed=record.changed)
        return record

    def mark(self, key: str, **notes: Any) -> None:
        with self.working():
            cursor, files = self.look()
            mark = MarkRecord(key, cursor.head, files, self.environment.capture_parts(), cursor.foreign)
            self.commit(self.noted(replace(cursor, acting=False), notes), mark)

    def _with_safe_mirror(self, config: "ConfigSource | None") -> "ConfigSource | None":
        """Judged before the config is saved, as one that is refused must not stay with the run."""
        from agentrewind._config import RewindConfig, load_config

        if not isinstance(config, RewindConfig | Mapping | str | os.PathLike):
            return config
        loaded = load_config(config)
        if loaded.mirror:
            from agentrewind._mirror import bucket

            bucket.require_outside(bucket.parse(loaded.mirror), self.name, self.sandbox.host_paths)
        return loaded

    def _judge_pulled(self, *, is_vouched_for: bool) -> None:
        """The services of a pulled run are a stranger's commands, until someone resumes it or gives it a config."""
        run = self.history.run
        if not is_vouched_for:
            self.config = self.config.model_copy(update={"services": []})
            return
        del run.settings["pulled"]
        with self.store.using(), self.store.commit():
            records.save_settings(self.store.db, run.id, run.settings)

    def _start_mirror(self) -> "Mirror | None":
        if not self.config.mirror:
            return None
        from agentrewind._mirror.mirror import Mirror

        return Mirror(self.store.path, self.history.run, self.config.mirror)

    def _take_over(self, files: Ref) -> None:
        """A run that died here in mid-step is acting no longer, so it must not claim what this one does."""
        db, run = self.store.db, self.history.run
        for other in records.runs(db, "workspace = ? AND id != ?", os.fsencode(self.workspace), run.id):
            if other.cursor.acting:
                records.save_cursor(db, other.id, replace(other.cursor, files=files, acting=False))
        self._has_looked = True

    def _remember(self, record: Record) -> None:
        match record:
            case CheckpointRecord():
                self.history.checkpoints[record.id : record.id + 1] = [record]
            case MoveRecord():
                self.history.moves[record.id : record.id + 1] = [record]
            case EffectRecord():
                self.history.effects[record.id : record.id + 1] = [record]
