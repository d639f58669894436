"""An invocation of a rewindable graph is cut into legs, and its state changes only between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import UntrackedValue
from langgraph.constants import END
from langgraph.types import Command

from agentrewind_langgraph._internals.checkpoints import FORKS_ARE_CLEAN, Writes, write_fork, write_root
from agentrewind_langgraph._internals.graphs import Graph, Invocation
from agentrewind_langgraph._storage import blocking


@dataclass(frozen=True)
class Leg:
    """One call of LangGraph's own `stream`."""

    input: Any
    checkpoint_id: str | None


@dataclass(frozen=True)
class Fork:
    """Where the next leg starts. It can be made only once the last leg's checkpoints are written."""

    origin: str | Mapping[str, Any]
    """One of the thread's checkpoints, or the contents of the channels as the store has them."""
    writes: Writes
    drops_nodes: bool = False
    """Whether the nodes that would run next are dropped first, so that the graph ends."""

    def make(self, graph: Graph, call: Invocation, config: RunnableConfig) -> Leg:
        """It blocks."""
        origin = self.origin
        if self.drops_nodes:
            there = config | {"configurable": config["configurable"] | {"checkpoint_id": origin}}
            ended = blocking(call, graph.update_state, graph.aupdate_state)(there, None, END)
            origin = ended["configurable"]["checkpoint_id"]
        if not isinstance(origin, str):
            made = write_root(call, config, origin, self.writes)
        elif FORKS_ARE_CLEAN:
            return Leg(Command(update=list(self.writes)) if self.writes else None, origin)
        else:
            made = write_fork(call, config, origin, self.writes)
        # No checkpoint holds these.
        untracked = [(key, value) for key, value in self.writes if isinstance(call.channels.get(key), UntrackedValue)]
        return Leg(Command(update=untracked) if untracked else None, made)
