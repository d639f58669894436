"""Answers the model's calls to AgentRewind's own tools. Every error here is written for the model."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from agentrewind._errors import RewindError
from agentrewind._run.live import LiveRun
from agentrewind._turn import listing, requests
from agentrewind._turn.context import ToolCall
from agentrewind._turn.rewinds import Rewinds
from agentrewind._turn.shells import Shells
from agentrewind._turn.tools import REWIND


class Answer(NamedTuple):
    text: str
    failed: bool = False


def list_checkpoints(run: LiveRun, call: ToolCall) -> Answer:
    before = call.arguments.get("before")
    number = None if before is None else requests.number(before, "before")
    return Answer(listing.render(run.history, requests.rewinds_left(run), number))


def rewind(run: LiveRun, rewinds: Rewinds, call: ToolCall, siblings: Sequence[ToolCall]) -> Answer:
    """Only records the request. The rewind waits until no tool is running."""
    if rewinds.due:
        raise RewindError("Another rewind is under way.")
    if (accepted := rewinds.requested) and accepted.call != call.id:
        raise RewindError(f"You asked for more than one rewind. The first, to checkpoint {accepted.target}, stands.")
    if sum(each.tool == REWIND for each in siblings) > 1:
        raise RewindError("You asked for more than one rewind at once. Choose one, and ask for it alone.")
    request = requests.validate(run, call)
    with run.working():
        run.commit(run.state.with_turn(replace(run.turn, pending=request)))
    return Answer(f"Accepted. The rewind to checkpoint {request.target} happens when this step ends.")


def shell(shells: Shells, call: ToolCall, stop: threading.Event | None) -> Answer:
    try:
        seconds = requests.seconds(call.arguments.get("timeout"))
        exit_code, output = shells.run(call.arguments.get("command"), seconds, stop)  # type: ignore[arg-type]
    except RewindError as error:
        return Answer(str(error), True)
    if exit_code == 0:
        return Answer(output or "(no output)")
    ending = f"Stopped after {seconds} s." if exit_code is None else f"Exit code {exit_code}."
    return Answer(f"{output.rstrip()}\n{ending}".lstrip(), True)
