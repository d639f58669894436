"""Which run a thread is, and what in its workspace belongs to LangGraph."""

import asyncio
import os
import re
import sqlite3
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any
from weakref import WeakValueDictionary

from agentrewind import RewindError
from agentrewind.adapter import ConfigSource, Recovery, clip, load_config, saved_run
from agentrewind.docker import Container

type PathName = str | os.PathLike[str]
type Workspace = PathName | Container | Callable[[str], PathName | Container]
type Place = str | Container
"""A thread's workspace."""

_SECONDS_FOR_A_TURN_TO_END = 2
_live: WeakValueDictionary[str, "_Recovery"] = WeakValueDictionary()


class _Recovery(Recovery):
    """Lets the next turn wait for this one: an async stream that its reader left is closed a moment later."""

    def __init__(self, name: str, workspace: Place, **options: Any) -> None:
        if earlier := _live.get(key_of(workspace)):
            earlier.ended.wait(_SECONDS_FOR_A_TURN_TO_END)
        super().__init__(name, workspace, **options)
        self.ended: threading.Event = threading.Event()
        _live[key_of(workspace)] = self

    def close(self, *, cut: bool = False) -> None:
        try:
            super().close(cut=cut)
        finally:
            self.ended.set()


class Settings:
    harness = "RewindMiddleware"
    resume: str | None = None
    """A run whose state a new thread takes from the store."""
    details: Mapping[str, Any] | None = None
    withheld: Collection[str] = ()

    def __init__(
        self, workspace: Workspace, config: ConfigSource | None, store: PathName | None, carry: Collection[str]
    ) -> None:
        # Made absolute now, because a tool may change the process's directory.
        self._workspace = workspace if callable(workspace) or isinstance(workspace, Container) else _absolute(workspace)
        self._store = store and _absolute(store)
        self.config = load_config({} if config is None else config)
        self.carry = {carry} if isinstance(carry, str) else set(carry)

    def workspace(self, thread: Any) -> Place:
        if callable(self._workspace) and thread is None:
            raise RewindError("`workspace` is a function of the thread id, so the config needs a `thread_id`.")
        place = self._workspace(str(thread)) if callable(self._workspace) else self._workspace
        return place if isinstance(place, Container) else os.path.realpath(_absolute(place))

    def name(self, workspace: str, thread: Any, namespace: Sequence[str]) -> str:
        """Thread "1" exists in every project, so its name is not enough."""
        if self.resume is not None:
            return self.resume
        if thread is None:
            return f"langgraph-{uuid.uuid4().hex[:8]}"
        digest = sha256(ascii([workspace, str(thread), *namespace]).encode()).hexdigest()
        readable = re.sub(r"[^\w.]+", "-", str(thread)).strip("-")[:40] or "thread"
        return f"{readable}-{digest[:8]}"

    def open(self, workspace: Place, thread: Any, namespace: Sequence[str], savers: Sequence[Any]) -> Recovery:
        directories = ["."] if isinstance(workspace, Container) else [".", workspace]
        protected = [os.path.abspath(os.path.join(each, ".langgraph_api")) for each in directories]
        for database in (path for saver in savers for path in _databases(saver) if path):
            protected += [database + suffix for suffix in ("", "-wal", "-shm", "-journal")]
        if self.resume is not None and not saved_run(self.resume, self._store):
            raise RewindError(f"There is no run called {clip(self.resume, 80)}. `agentrewind runs` lists them.")
        name = self.name(key_of(workspace), thread, namespace)
        return _Recovery(
            name,
            workspace,
            harness=self.harness,
            store=self._store,
            config=self.config,
            protected=protected,
            details=self.details,
            withheld=self.withheld,
        )


def key_of(workspace: Place) -> str:
    return f"docker:{workspace.name_or_id}" if isinstance(workspace, Container) else workspace


def _absolute(path: PathName) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise RewindError(f"{path!r} is not a path. Name a directory.")
    return os.path.abspath(os.path.expanduser(path))


def _databases(saver: Any) -> Iterator[str]:
    """The SQLite files of a checkpointer or a long-term store. Call it off the event loop."""
    connection, query = getattr(saver, "conn", None), "PRAGMA database_list"
    if isinstance(connection, sqlite3.Connection):
        yield from (row[2] for row in connection.execute(query).fetchall())
    elif connection is not None and type(connection).__module__.startswith("aiosqlite"):

        async def fetch() -> Any:
            return await connection.execute_fetchall(query)

        yield from (row[2] for row in asyncio.run_coroutine_threadsafe(fetch(), saver.loop).result())
