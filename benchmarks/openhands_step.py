"""What the OpenHands adapter adds to a step, with a model and a tool that take no time."""

import asyncio
import json
import os
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENHANDS_SUPPRESS_BANNER="1", LOG_LEVEL="ERROR")

from openhands.sdk import Agent, LocalConversation, Message, TextContent, Tool
from openhands.sdk.event import ActionEvent, Event
from openhands.sdk.llm import MessageToolCall
from openhands.sdk.testing import TestLLM
from openhands.tools.file_editor import FileEditorTool
from openhands.tools.task_tracker import TaskTrackerTool
from openhands.tools.terminal import TerminalTool

from agentrewind._run.live import LiveRun
from agentrewind_openhands import RewindAgent

STEPS = 300
_SAMPLE = 41
_SECONDS_FOR_A_TURN = 300


class Added(NamedTuple):
    engine: float
    adapter: float


class _Lane:
    """Two conversations take each step in turn, so that a busy moment on the machine falls on both."""

    def __init__(self) -> None:
        self.go: queue.Queue[None] = queue.Queue()
        self.other = self
        self.steps: list[Added] = []
        self.engine = self._started = 0.0

    def on_event(self, event: Event) -> None:
        if isinstance(event, ActionEvent):
            self.steps.append(Added(self.engine, time.perf_counter() - self._started - self.engine))
            self.other.go.put(None)
            self.go.get(timeout=_SECONDS_FOR_A_TURN)
            self.engine, self._started = 0.0, time.perf_counter()


def added_seconds(workspace: Path, scratch: Path, method: str) -> tuple[Added, Added]:
    """Near the start, and after STEPS edits that each add about 2 KB to the conversation."""
    stock, ours = _Lane(), _Lane()
    stock.other, ours.other = ours, stock
    (scratch / "stock").mkdir(parents=True)
    with _engine_timed(ours), ThreadPoolExecutor() as pool:
        first = pool.submit(_converse, stock, scratch / "stock", scratch, method, Agent)
        second = pool.submit(_converse, ours, workspace, scratch, method, RewindAgent, store=scratch / "store")
        first.result(), second.result()
    added = [Added(b.engine, b.adapter - a.adapter) for a, b in zip(stock.steps, ours.steps, strict=True)][2:]
    early, late = (Added(*map(median, zip(*part, strict=True))) for part in (added[:_SAMPLE], added[-_SAMPLE:]))
    return early, late


def _converse(
    lane: _Lane, workspace: Path, scratch: Path, method: str, build: Callable[..., Agent], **more: Any
) -> None:
    edited = workspace / "edited.txt"
    edited.write_text("start\n")
    llm = TestLLM.from_messages([*_replies(edited), Message(role="assistant", content=[TextContent(text="Done.")])])
    tools = [Tool(name=each.name) for each in (TerminalTool, FileEditorTool, TaskTrackerTool)]
    options: Any = {"persistence_dir": scratch / "saved", "callbacks": [lane.on_event], "visualizer": None}
    conversation: Any = LocalConversation(build(llm=llm, tools=tools, **more), workspace, **options)
    try:
        conversation.send_message("Go.")
        if build is RewindAgent:
            lane.go.get(timeout=_SECONDS_FOR_A_TURN)
        asyncio.run(conversation.arun()) if method == "arun" else conversation.run()
    finally:
        lane.other.go.put(None)
        conversation.close()
        edited.unlink()


def _replies(edited: Path) -> Iterator[Message]:
    """One command comes first, so that there is a shell to keep track of."""
    texts = ["start", *(f"line {number:04} " * 60 for number in range(STEPS))]
    edit = {"command": "str_replace", "path": str(edited)}
    calls = [("terminal", {"command": "export MODE=on"})]
    calls += [("file_editor", edit | {"old_str": old, "new_str": new}) for old, new in pairwise(texts)]
    for number, (name, arguments) in enumerate(calls):
        call = MessageToolCall(id=str(number), name=name, arguments=json.dumps(arguments), origin="completion")
        yield Message(role="assistant", content=[], tool_calls=[call])


@contextmanager
def _engine_timed(lane: _Lane) -> Iterator[None]:
    """The engine's time is that of saving a checkpoint, and of looking for other people's changes before a tool."""

    def timed(work: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            started = time.perf_counter()
            result = work(*args, **kwargs)
            lane.engine += time.perf_counter() - started
            return result

        return run

    with ExitStack() as stack:
        for name in ("checkpoint", "set_acting"):
            stack.enter_context(patch.object(LiveRun, name, timed(getattr(LiveRun, name))))
        yield
