"""Decides whether an agent that has stopped is done, and how its run ended."""

from dataclasses import dataclass
from typing import Any, Literal

from agentrewind._run import rewinding
from agentrewind._run.live import LiveRun
from agentrewind._run.rewinding import Request
from agentrewind._store.records import CheckpointRecord
from agentrewind._turn import checks
from agentrewind._turn.tolerance import tolerated

_SAME_FAILURES = 5
"""This many submissions in a row with the same first failure end the run."""


@dataclass(frozen=True)
class Verdict:
    run: str
    status: Literal["continue", "finished", "passed", "failed", "stopped"]
    """Only `continue` calls the model again. `finished` is an end with no checks to judge it."""
    message: str | None = None
    """A note to add to the context."""
    at_best: bool = False
    """Whether `restore_best` has left the workspace at the checkpoint with the most progress."""

    @property
    def event(self) -> dict[str, Any]:
        """For whoever watches the harness, when the run ends."""
        return {"type": "agentrewind.end", "run": self.run, "status": self.status, "message": self.message}


def judge(run: LiveRun) -> Verdict:
    outcome = checks.run_checks(run)
    failed = outcome.progress.get("failed")
    last, count = run.cursor.notes.get("streak", [None, 0])
    count = count + 1 if failed == last else 1
    streak, going_on = [failed, count], failed and count < _SAME_FAILURES
    # In memory too: with a store that cannot be written, the run must still end.
    run.cursor.notes.update(checked=outcome.progress, streak=streak)
    with tolerated(run, "The result of the checks could not be saved"):
        run.note(streak=streak if going_on else None, cut=None)
    if going_on:
        return Verdict(run.name, "continue", outcome.feedback)
    if not failed:
        return Verdict(run.name, "passed")
    text = f"[AgentRewind] The run has failed: {count} submissions in a row stopped at the check `{failed}`."
    return Verdict(run.name, "failed", text)


def with_best(run: LiveRun, verdict: Verdict) -> Verdict:
    """Tell an unsuccessful run where it had the most progress, and go there if the config says so."""
    if verdict.status not in ("failed", "stopped") or not (best := _most_progress(run)):
        return verdict
    text = verdict.message or "[AgentRewind] The run was stopped before its checks passed."
    text += f" Checkpoint {best.id} had the most progress, {checks.tally(best.notes['checks'], in_words=True)}."
    if run.config.restore_best and best.id != run.cursor.head:
        with tolerated(run, f"The workspace could not be returned to checkpoint {best.id}"):
            rewinding.rewind(run, Request("best", best.id))
            text += " The workspace is back at it."
    return Verdict(run.name, verdict.status, text, run.config.restore_best and best.id == run.cursor.head)


def _most_progress(run: LiveRun) -> CheckpointRecord | None:
    """Over all attempts at the user's latest request. Of equals, the latest."""
    start, history = run.cursor.notes.get("task", 0), run.history
    checked = [history.checkpoints[number] for number in sorted(history.conversation(), reverse=True)]
    checked = [record for record in checked if "checks" in record.notes and record.id >= start]
    return max(checked, key=lambda record: checks.reach(record.notes["checks"]), default=None)
