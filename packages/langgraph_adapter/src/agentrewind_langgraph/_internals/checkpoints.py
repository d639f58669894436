"""Reads the channels of a running graph, and writes a checkpoint into its checkpointer."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, DeltaChannel
from langgraph.checkpoint.base import CheckpointTuple
from packaging.version import Version

from agentrewind.adapter import require_private_api
from agentrewind_langgraph._internals import TESTED
from agentrewind_langgraph._internals.graphs import Channel, Graph, Invocation
from agentrewind_langgraph._state import has_reducer, replacing
from agentrewind_langgraph._storage import blocking, read_checkpoint

FORKS_ARE_CLEAN = Version(version("langgraph")) >= Version("1.2.13")
"""Earlier, a fork left its update on the checkpoint that it came from, and the next fork from there got it again."""

SENDS = "__pregel_tasks"

type Writes = Sequence[tuple[str, Any]]


def require_checkpoint_internals() -> None:
    require_private_api(
        TESTED,
        "langgraph._internal._constants:NULL_TASK_ID",
        "langgraph.checkpoint.serde.types:_DeltaSnapshot",
        "langgraph.pregel._checkpoint:achannels_from_checkpoint",
        "langgraph.pregel._checkpoint:channels_from_checkpoint",
        "langgraph.pregel._checkpoint:empty_checkpoint",
    )


def trigger_of(node: str) -> str:
    """The channel that makes a node run next."""
    return f"branch:to:{node}"


def watched[G: Graph](graph: G, live: dict[str, Channel]) -> G:
    """A copy whose loop puts its channels in `live`. No event shows a half-met join, a deferred node or a `Send`."""
    result = copy.copy(graph)
    result.channels = {
        key: _watching(type(each))(each, partial(live.__setitem__, key)) if isinstance(each, BaseChannel) else each
        for key, each in graph.channels.items()
    }
    return result


@cache
def _watching(kind: Any) -> Any:
    class Watching(kind):  # type: ignore[misc]
        def __init__(self, original: Channel, report: Callable[[Channel], None]) -> None:
            self._original, self._report = original, report

        def __getattr__(self, name: str) -> Any:
            return getattr(self._original, name)

        def from_checkpoint(self, checkpoint: Any) -> Channel:
            self._report(channel := self._original.from_checkpoint(checkpoint))
            return channel

    return Watching


def contents(channel: Channel) -> list[Any]:
    """The one value from which `write_root` makes the channel again, or none if it is empty."""
    from langgraph._internal._typing import MISSING

    if has_reducer(channel):
        return [channel.get()] if channel.is_available() else []
    return [] if (value := channel.checkpoint()) is MISSING else [value]


def write_root(call: Invocation, config: RunnableConfig, values: Mapping[str, Any], writes: Writes) -> str:
    """Add a checkpoint with no parent, whose channels have these `contents` and then the writes. Returns its id."""
    from langgraph._internal._typing import MISSING

    channels = {key: each.from_checkpoint(MISSING) for key, each in call.channels.items()}
    for key, value in values.items():
        if has_reducer(channel := channels[key]):
            channel.update([replacing(channel, value, empty=not channel.is_available())])
        else:
            channels[key] = channel.from_checkpoint(value)
    return _write(call, config, None, channels, set(values), writes)


def write_fork(call: Invocation, config: RunnableConfig, checkpoint_id: str, writes: Writes) -> str:
    """Do what LangGraph itself does where `FORKS_ARE_CLEAN`."""
    from langgraph._internal._constants import NULL_TASK_ID
    from langgraph.pregel._checkpoint import achannels_from_checkpoint, channels_from_checkpoint

    parent, latest = read_checkpoint(call, checkpoint_id), read_checkpoint(call, None)
    assert parent and latest
    if latest.checkpoint["id"] == checkpoint_id:
        # The update that the caller's own `Command` came with.
        given = [(key, value) for task, key, value in parent.pending_writes or () if task == NULL_TASK_ID]
        writes = [*given, *writes]
    load = blocking(call, channels_from_checkpoint, achannels_from_checkpoint)
    channels, _ = load(call.channels, parent.checkpoint, saver=call.checkpointer, config=parent.config)
    # Without a snapshot, these would be rebuilt from the writes on the parent, which are the abandoned attempt's.
    rebuilt = {key for key, each in channels.items() if isinstance(each, DeltaChannel) and each.is_available()}
    return _write(call, config, parent, channels, rebuilt, writes)


def _write(
    call: Invocation,
    config: RunnableConfig,
    parent: CheckpointTuple | None,
    channels: Mapping[str, Channel],
    changed: set[str],
    writes: Writes,
) -> str:
    from langgraph._internal._typing import MISSING
    from langgraph.checkpoint.serde.types import _DeltaSnapshot
    from langgraph.pregel._checkpoint import empty_checkpoint

    saver, checkpoint = call.checkpointer, empty_checkpoint()
    if parent:
        checkpoint["channel_values"] |= parent.checkpoint["channel_values"]
        checkpoint["channel_versions"] |= parent.checkpoint["channel_versions"]
        checkpoint["versions_seen"] |= parent.checkpoint["versions_seen"]
    changed = changed | {key for key, value in writes if key in channels and channels[key].update([value])}
    following = saver.get_next_version(max(checkpoint["channel_versions"].values(), default=None), None)
    versions = {}
    for key in changed:
        channel = channels[key]
        value = _DeltaSnapshot(channel.get()) if isinstance(channel, DeltaChannel) else channel.checkpoint()
        if value is not MISSING:
            checkpoint["channel_values"][key], versions[key] = value, following
    checkpoint["channel_versions"] |= versions
    place = {"thread_id": str(call.thread), "checkpoint_ns": "", "checkpoint_id": parent and parent.checkpoint["id"]}
    metadata = {"source": "fork", "step": parent.metadata["step"] + 1 if parent else 0, "parents": {}}
    put = blocking(call, saver.put, saver.aput)
    put(config | {"configurable": config["configurable"] | place}, checkpoint, metadata, versions)
    return checkpoint["id"]
