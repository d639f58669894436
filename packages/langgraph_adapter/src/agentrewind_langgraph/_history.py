"""Searches a thread's checkpoints. These block, so call them off the event loop."""

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from agentrewind_langgraph._internals.graphs import Invocation
from agentrewind_langgraph._storage import blocking


def newest(call: Invocation, limit: int) -> list[CheckpointTuple]:
    """Of the invocation's own graph, and on any branch."""
    return _listed(call, {"checkpoint_ns": "|".join(call.namespace)}, limit=limit)


def with_metadata(call: Invocation, wanted: Mapping[str, str], limit: int | None = None) -> list[CheckpointTuple]:
    """Of any graph in the thread, and in no order."""
    return _listed(call, {}, filter=dict(wanted), limit=limit)


def _listed(call: Invocation, where: Mapping[str, str], **options: Any) -> list[CheckpointTuple]:
    saver, config = call.checkpointer, {"configurable": {"thread_id": str(call.thread), **where}}

    async def fetch() -> list[CheckpointTuple]:
        return [each async for each in saver.alist(config, **options)]

    return blocking(call, lambda: list(saver.list(config, **options)), fetch)() if saver else []
