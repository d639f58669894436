"""Tells the model of a stall, and of a checkpoint that failed, once each."""

from collections.abc import Collection
from dataclasses import replace

from agentrewind._errors import HalfRestored, RewindError
from agentrewind._hooks import Stall, Step
from agentrewind._plugins import call_each, emit
from agentrewind._run.live import LiveRun
from agentrewind._run.rewind import Request
from agentrewind._run.tolerance import tolerated
from agentrewind._store.records import CheckpointRecord, CheckResults
from agentrewind._turn import requests, stalls
from agentrewind._turn.context import Context, ToolCall
from agentrewind._turn.harness import Harness
from agentrewind._turn.rewinds import Rewinds, note
from agentrewind._turn.tools import REWIND

_NOTICES_REMEMBERED = 20


class Notices:
    def __init__(self, run: LiveRun, harness: Harness, rewinds: Rewinds, tools: Collection[str]) -> None:
        self._run, self._harness, self._rewinds, self._tools = run, harness, rewinds, tools
        self._steps: dict[int, Step] = {}
        self._knows_of_failure = False

    def tell_of_failure(self, problem: str) -> bool:
        """Whether that was news. It is not, until a checkpoint has been saved again."""
        is_news, self._knows_of_failure = not self._knows_of_failure, True
        if is_news:
            self._harness.append(note(f"[AgentRewind] {problem} You can go on, but not rewind to this step."))
        return is_news

    def checkpoint_saved(self, context: Context) -> bool:
        """Whether it completes a stall. Then the model has a notice, or the environment has gone back."""
        run, self._knows_of_failure = self._run, False
        if run.config.on_stall == "off" or not (stall := self._find()):
            return False
        lesson = f"This attempt was stopped because {stall.evidence}. Find the cause, and take another approach."
        try:
            requests.validate(run, ToolCall("", REWIND, {"checkpoint": stall.checkpoint, "lesson": lesson}))
            advice = f"If the approach is wrong, consider `{REWIND}` to checkpoint {stall.checkpoint} with a lesson."
            if run.config.on_stall == "rewind":
                self._rewinds.move_environment(Request("stall", stall.checkpoint, lesson), context)
                return True
        except HalfRestored:
            raise
        except RewindError:
            advice = "Consider another approach."
        self._harness.append(note(f"[AgentRewind] You may be stuck: {stall.evidence}. {advice}"))
        self._harness.announce({"type": "agentrewind.stall", "run": run.name, **vars(stall)})
        return True

    def _find(self) -> Stall | None:
        run = self._run
        line = run.history.lineage(run.state.head)
        self._steps.update((each.id, _to_step(each)) for each in line if each.id not in self._steps)
        steps = [self._steps[each.id] for each in line]
        found: list[Stall] = [*call_each("agentrewind_stall", steps=steps), *stalls.find(steps)]
        # One notice for each piece of evidence in an attempt.
        attempt = len(run.history.rewinds)
        noticed = [each for each in run.turn.noticed if each[0] == attempt][-_NOTICES_REMEMBERED:]
        stall = next((each for each in found if (attempt, each.evidence, each.checkpoint) not in noticed), None)
        if stall:
            noticed.append((attempt, stall.evidence, stall.checkpoint))
            with tolerated(run, "The store could not be written"):
                run.update_turn(lambda turn: replace(turn, noticed=tuple(noticed)))
            emit("stall", run.name, evidence=stall.evidence, checkpoint=stall.checkpoint)
        return stall


def _to_step(record: CheckpointRecord) -> Step:
    checks = record.summary.checks or CheckResults((), 0)
    return Step(
        checkpoint=record.id,
        parent=record.parent,
        actions=list(record.summary.actions),
        changed_count=record.changed_count,
        versions=record.versions,
        passed=list(checks.passed),
        failed=checks.failed,
        after_rewind=record.summary.rewind is not None,
        progress=checks.progress or 0.0,
    )
