"""Where a team's runs stand. A team's state is its user's, so this is kept in the metadata of its checkpoints."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from langgraph.checkpoint.base import CheckpointTuple

from agentrewind_langgraph import _history, _storage
from agentrewind_langgraph._internals.graphs import Invocation

_NOTES, _STEP, _STAMPED = "rewind_team", "rewind_team_step", {"rewind_in": "team"}
_MOST_ON_ANOTHER_BRANCH = 100


@dataclass(frozen=True)
class Note:
    """Of one workspace, as the last agent left it."""

    id: str
    """It stays when the workspace moves."""
    written: int
    """Agents that work at once each hold a copy of the others' notes, and this tells which is the newest."""
    place: str
    label: str
    token: str | None
    """None before any agent's work has reached the team."""
    agents: list[str]
    """The paths of all that have worked there."""
    was_cut: bool = False
    """Whether that agent ended in mid-step."""
    undone: str | None = None
    """The id of a message that its rewind has taken from the team."""
    owed: Sequence[str] = ()
    """Notices about its last step, which came too late for it."""


def merged(notes: Iterable[Note]) -> list[Note]:
    """The newest of each workspace."""
    found: list[Note] = []
    for note in sorted(notes, key=lambda each: each.written):
        found = [*(each for each in found if each.id != note.id and each.place != note.place), note]
    return found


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
        if _is_noted(saved):
            return _of(saved)
        counts = saved.metadata.get("source") == "loop"
    if saved and not saved.parent_config and (root.is_travelling or saved.metadata.get("step", 0) <= 0):
        return [Note(each.id, 0, each.place, each.label, None, each.agents) for each in _of(some[0])]
    # The thread's history has been pruned, so nothing shows that its latest work was left behind.
    return _newest(_history.with_metadata(root, _STAMPED))


def is_current(root: Invocation, start: str) -> bool:
    """Whether the thread itself shows why the run may have gone further than its notes at `start`."""
    since = []
    for saved in _storage.lineage(replace(root, checkpoint_id=start)) if root.checkpointer else ():
        since.append(saved)
        if _is_noted(saved):
            break
    return _storage.has_travelled(root, since) or _has_dropped_work(root, [each.checkpoint["id"] for each in since])


def _has_dropped_work(root: Invocation, since: Sequence[str]) -> bool:
    """Whether an agent began work after one of these checkpoints, and no other branch went on with it."""
    if not any(_history.with_metadata(root, {_STEP: each}, limit=1) for each in since):
        return False
    latest = _history.newest(root, len(since) + _MOST_ON_ANOTHER_BRANCH)
    later = [each for each in latest if _storage.parent_of(each) in since]
    is_all_seen = any(each.checkpoint["id"] == since[-1] for each in latest)
    # This invocation's own checkpoints may not be written yet, so an only child can be another replica's.
    return is_all_seen and len(later) == len({*map(_storage.parent_of, later)}) and not any(map(_is_noted, later))


def _is_noted(saved: CheckpointTuple) -> bool:
    return _NOTES in saved.metadata


def _newest(stamped: Iterable[CheckpointTuple]) -> list[Note]:
    return merged(note for each in stamped for note in _of(each))


def _of(saved: CheckpointTuple) -> list[Note]:
    return loads(str(dict(saved.metadata)[_NOTES]))
