"""Which run a thread has. Its name is made from the first workspace, and then kept with the conversation."""

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, Self

from agentrewind.adapter import Remote, run_name, saved_run
from agentrewind_langgraph._places import Place, key_of
from agentrewind_langgraph._settings import Settings


@dataclass(frozen=True)
class RunLabel:
    """A run's name, and whose it is. A server copies a thread with all of its state, this included."""

    name: str
    owner: str
    """The thread, and the subgraph in it."""
    where: str

    @classmethod
    def parse(cls, text: str | None) -> Self | None:
        try:
            return cls(*json.loads(text or ""))
        except (TypeError, ValueError):
            return None

    def __str__(self) -> str:
        return json.dumps(astuple(self))


def choose(settings: Settings, place: Place, thread: Any, namespace: Sequence[str], kept: str | None) -> RunLabel:
    """`kept` is the label that the conversation has."""
    identity = (str(thread), *namespace)
    # A hosted sandbox expires, and the one that follows it has another id.
    owner, where = "|".join(identity), f"sandbox:{place.workdir}" if isinstance(place, Remote) else key_of(place)
    if settings.run is not None:
        return RunLabel(settings.run, "", where)
    earlier = RunLabel.parse(kept)
    if earlier and earlier.owner == owner and (earlier.where == where or settings.has_replicas):
        return RunLabel(earlier.name, owner, where)
    if thread is None:
        return RunLabel(run_name("langgraph"), owner, where)
    name = run_name(str(thread), key_of(place), *identity)
    if isinstance(place, Remote) or (settings.has_replicas and isinstance(place, str)):
        # A run of that name which has gone on elsewhere is another conversation's, and must not be brought back.
        saved = saved_run(name, settings.store)
        if saved and saved.workspace != key_of(place):
            name = run_name(str(thread))
    return RunLabel(name, owner, where)
