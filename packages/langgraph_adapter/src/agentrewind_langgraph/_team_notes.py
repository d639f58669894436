"""Where a team's runs stand. A team's state is its user's, so this is kept in the metadata of its checkpoints."""

import json
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, replace

from langgraph.checkpoint.base import CheckpointTuple

from agentrewind_langgraph import _history, _storage
from agentrewind_langgraph._internals.graphs import Invocation

_NOTES, _STEP, _STAMPED = "rewind_team", "rewind_team_step", {"rewind_in": "team"}


@dataclass(frozen=True)
class Note:
    """Of one workspace, as the last agent left it."""

    place: str
    label: str
    token: str | None
    """None before any agent's work has reached the team."""
    agents: list[str]
    """The paths of all that have worked there."""
    was_cut: bool = False
    """Whether that agent ended in mid-step."""


def dumps(notes: Iterable[Note]) -> str:
    return json.dumps([asdict(each) for each in notes])


def loads(text: str) -> list[Note]:
    return [Note(**each) for each in json.loads(text)]


def metadata(notes: Collection[Note], step: str | None = None) -> dict[str, str]:
    """For the team's checkpoints, or with `step` for an agent's, which come after that one of the team's."""
    return _STAMPED | {_NOTES: dumps(notes)} | ({_STEP: step} if step else {}) if notes else {}


def recall(root: Invocation, start: str, *, is_resuming: bool) -> list[Note]:
    """As of the team's checkpoint `start`. `is_resuming` says that what agents have done since then still counts."""
    if not root.checkpointer or not (some := _history.with_metadata(root, _STAMPED, limit=1)):
        return []
    counts, saved = is_resuming, None
    for saved in _storage.lineage(replace(root, checkpoint_id=start)):
        # An agent may have finished in an invocation that then stopped before the team's next checkpoint.
        if counts and (inside := _history.with_metadata(root, {_STEP: saved.checkpoint["id"]})):
            return _newest(inside)
        if _NOTES in saved.metadata:
            return _of(saved)
        counts = saved.metadata.get("source") == "loop"
    if saved and not saved.parent_config and (root.is_travelling or saved.metadata.get("step", 0) <= 0):
        return [replace(each, token=None, was_cut=False) for each in _of(some[0])]
    # The thread's history has been pruned, so nothing shows that its latest work was left behind.
    return _newest(_history.with_metadata(root, _STAMPED))


def _newest(stamped: Iterable[CheckpointTuple]) -> list[Note]:
    return _of(max(stamped, key=lambda each: each.checkpoint["id"]))


def _of(saved: CheckpointTuple) -> list[Note]:
    return loads(str(dict(saved.metadata)[_NOTES]))
