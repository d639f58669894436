"""What the LangGraph middleware adds to a step, with a model and a tool that take no time."""

import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage

from agentrewind_langgraph import RewindMiddleware
from benchmarks import trees

STEPS = 300
_SAMPLE = 21


class _Model(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self


def added_seconds(workspace: Path, store: Path) -> tuple[float, float]:
    """Near the start, and after STEPS results of 2 KB each."""
    plain, rewinding = _step_times(workspace, []), _step_times(workspace, [RewindMiddleware(workspace, store=store)])
    early, late = slice(_SAMPLE), slice(-_SAMPLE, None)
    return median(rewinding[early]) - median(plain[early]), median(rewinding[late]) - median(plain[late])


def _step_times(workspace: Path, middleware: list[Any]) -> list[float]:
    calls = []

    def edit(number: int) -> str:
        """Edit three files."""
        trees.edit(workspace)
        return f"line {number:04}\n" * 200

    def replies() -> Iterator[AIMessage]:
        for number in range(STEPS):
            calls.append(time.perf_counter())
            yield AIMessage("", tool_calls=[{"id": str(number), "name": "edit", "args": {"number": number}}])
        yield AIMessage("Done.")

    create_agent(_Model(messages=replies()), [edit], middleware=middleware).invoke({"messages": [HumanMessage("Go.")]})
    return [later - earlier for earlier, later in pairwise(calls)]
