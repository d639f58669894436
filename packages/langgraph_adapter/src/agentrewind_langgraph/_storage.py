"""Reads LangGraph's own storage. These block, so call them off the event loop."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Interrupt

from agentrewind_langgraph._internals.graphs import Invocation
from agentrewind_langgraph._places import Place


def blocking[T](call: Invocation, plain: Callable[..., T], coroutine: Callable[..., Any]) -> Callable[..., T]:
    """Whichever form of a function suits the invocation, as an async checkpointer may have no other."""
    if (loop := call.event_loop) is None:
        return plain
    return lambda *args, **options: asyncio.run_coroutine_threadsafe(coroutine(*args, **options), loop).result()


def read_checkpoint(call: Invocation, checkpoint_id: str | None) -> CheckpointTuple | None:
    """One of the thread's checkpoints, or else its latest."""
    config = {"configurable": _place(call) | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}
    saved: CheckpointTuple | None = blocking(call, call.checkpointer.get_tuple, call.checkpointer.aget_tuple)(config)
    return saved


def lineage(call: Invocation) -> Iterator[CheckpointTuple]:
    """The checkpoint that the caller named, or else the latest, and then each one before it."""
    saved = read_checkpoint(call, call.checkpoint_id)
    while saved:
        yield saved
        saved = read_checkpoint(call, parent) if (parent := parent_of(saved)) else None


def parent_of(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None


def has_travelled(call: Invocation, unseen: Iterable[CheckpointTuple]) -> bool:
    """Whether an earlier call went back in time in the end of a `lineage` that our hooks have not seen.

    Such a call may pause before any of them, and its resume names no checkpoint.
    """
    has_paused = False
    for saved in unseen:
        has_paused = has_paused or bool(_interrupts(saved))
        source = saved.metadata.get("source")
        if source == "fork" or (has_paused and source != "loop" and _starts_branch(call, saved)):
            return True
    return False


def is_present(call: Invocation, checkpoints: Mapping[str, str]) -> bool:
    """Whether these, by namespace, are where the thread and its subgraphs have got to, but for edits of the state."""
    for namespace, checkpoint_id in checkpoints.items():
        saved = read_checkpoint(within := replace(call, namespace=(namespace,)), None)
        if not saved or saved.checkpoint["id"] != checkpoint_id:
            return False
        # An edit of an old checkpoint is the latest too.
        while saved and saved.parent_config and saved.metadata.get("source") == "update":
            parent, saved = parent_of(saved), _written_before(within, saved)
            if not saved or saved.checkpoint["id"] != parent:
                return False
    return True


def _starts_branch(call: Invocation, saved: CheckpointTuple) -> bool:
    before = _written_before(call, saved)
    return before is not None and before.checkpoint["id"] != parent_of(saved)


def _written_before(call: Invocation, later: CheckpointTuple) -> CheckpointTuple | None:
    saver, config = call.checkpointer, {"configurable": _place(call)}

    async def fetch() -> list[CheckpointTuple]:
        return [each async for each in saver.alist(config, before=later.config, limit=1)]

    found = blocking(call, lambda: list(saver.list(config, before=later.config, limit=1)), fetch)()
    return found[0] if found else None


def _place(call: Invocation) -> dict[str, str]:
    return {"thread_id": str(call.thread), "checkpoint_ns": "|".join(call.namespace)}


def last_interrupts(call: Invocation) -> list[Interrupt]:
    """Those that the thread last paused at. It may have gone a few nodes further since."""
    return next(filter(None, map(_interrupts, lineage(call))), [])


def _interrupts(saved: CheckpointTuple) -> list[Interrupt]:
    return [each for _, key, value in saved.pending_writes or () if key == "__interrupt__" for each in value]


def own_files(call: Invocation, place: Place) -> list[str]:
    """The dev server's directory, and the SQLite files of the checkpointer and the long-term store."""
    directories = [".", place] if isinstance(place, str) else ["."]
    databases = [row[2] for saver in (call.checkpointer, call.store) for row in _database_list(saver) if row[2]]
    return [
        *(os.path.abspath(os.path.join(each, ".langgraph_api")) for each in directories),
        *(database + suffix for database in databases for suffix in ("", "-wal", "-shm", "-journal")),
    ]


def _database_list(saver: Any) -> Any:
    connection: Any = getattr(saver, "conn", None)
    query = "PRAGMA database_list"
    if isinstance(connection, sqlite3.Connection):
        return connection.execute(query).fetchall()
    if not type(connection).__module__.startswith("aiosqlite"):
        return []

    async def fetch() -> Any:
        return await connection.execute_fetchall(query)

    return asyncio.run_coroutine_threadsafe(fetch(), saver.loop).result()
