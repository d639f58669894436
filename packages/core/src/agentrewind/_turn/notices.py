"""Asks the stall signals after each checkpoint, and answers the first that is new."""

from agentrewind._errors import HalfRestored, RewindError
from agentrewind._hooks import Stall, Step
from agentrewind._plugins import call_each, emit
from agentrewind._run.live import LiveRun
from agentrewind._run.rewinding import Request
from agentrewind._turn import requests, rewinds, steps
from agentrewind._turn.context import Change, Context
from agentrewind._turn.rewinds import CanRestore
from agentrewind._turn.tolerance import tolerated
from agentrewind._turn.tools import REWIND


class Notices:
    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._steps: dict[int, Step] = {}

    def find(self) -> Stall | None:
        run = self._run
        line = run.history.lineage(run.cursor.head)
        self._steps.update((each.id, steps.to_step(each)) for each in line if each.id not in self._steps)
        found: list[Stall] = call_each("agentrewind_stall", steps=[self._steps[each.id] for each in line])
        # One notice for each piece of evidence in an attempt.
        attempt = len(run.history.moves)
        noticed = [each for each in run.cursor.notes.get("noticed", ()) if each[0] == attempt][-20:]
        stall = next((each for each in found if [attempt, each.evidence, each.checkpoint] not in noticed), None)
        if stall:
            with tolerated(run, "The store could not be written"):
                run.note(noticed=[*noticed, [attempt, stall.evidence, stall.checkpoint]])
            emit("stall", run.name, evidence=stall.evidence, checkpoint=stall.checkpoint)
        return stall

    def answer(self, stall: Stall, context: Context, can_restore: CanRestore | None) -> Change | None:
        """The notice, or None if the environment was rewound instead."""
        run = self._run
        lesson = f"This attempt was stopped because {stall.evidence}. Find the cause, and take another approach."
        try:
            requests.validate(run, {"checkpoint": stall.checkpoint, "lesson": lesson})
            advice = f"If the approach is wrong, consider `{REWIND}` to checkpoint {stall.checkpoint} with a lesson."
            if run.config.on_stall == "rewind":
                request = Request("model", stall.checkpoint, lesson, facts={"by": "stall"})
                rewinds.apply(run, request, context, can_restore)
                return None
        except HalfRestored:
            raise
        except RewindError:
            advice = "Consider another approach."
        event = {"type": "agentrewind.stall", "run": run.name, **vars(stall)}
        return Change(message=f"[AgentRewind] You may be stuck: {stall.evidence}. {advice}", event=event)
