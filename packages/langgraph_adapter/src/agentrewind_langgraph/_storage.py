"""Reads LangGraph's own storage. These block, so call them off the event loop."""

import asyncio
import os
import sqlite3
from collections.abc import Iterator
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Interrupt

from agentrewind_langgraph._internals.graphs import Invocation
from agentrewind_langgraph._places import Place


def read_checkpoint(call: Invocation, checkpoint_id: str | None) -> CheckpointTuple | None:
    """One of the thread's checkpoints, or else its latest."""
    place = {"thread_id": str(call.thread), "checkpoint_ns": "|".join(call.namespace)}
    config = {"configurable": place | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}
    saved: CheckpointTuple | None = (
        asyncio.run_coroutine_threadsafe(call.checkpointer.aget_tuple(config), call.event_loop).result()
        if call.event_loop
        else call.checkpointer.get_tuple(config)
    )
    return saved


def lineage(call: Invocation) -> Iterator[CheckpointTuple]:
    """The checkpoint that the caller named, or else the latest, and then each one before it."""
    saved = read_checkpoint(call, call.checkpoint_id)
    while saved:
        yield saved
        parent = saved.parent_config
        saved = read_checkpoint(call, parent["configurable"]["checkpoint_id"]) if parent else None


def last_interrupts(call: Invocation) -> list[Interrupt]:
    """Those that the thread last paused at. It may have gone a few nodes further since."""
    for saved in lineage(call):
        if found := [each for _, key, value in saved.pending_writes or () if key == "__interrupt__" for each in value]:
            return found
    return []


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
