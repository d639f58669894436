"""The one sentence. It rests on the simultaneous intervals, never on the best-looking setting."""

from dataclasses import dataclass
from typing import Literal

from agentrewind_bench._audit.figures.bootstrap import Estimate
from agentrewind_bench._audit.figures.policies import Setting

MIN_TASKS = 20
MIN_MIXED_TASKS = 10
SMALL_GAIN = 0.02


@dataclass(frozen=True)
class Verdict:
    kind: Literal["act", "restart_blindly", "continue", "too_little_data"]
    sentence: str


def judge(settings: list[Setting], *, tasks: int, mixed_tasks: int, scored: bool) -> Verdict:
    """`tasks` have several attempts, one of them active. `mixed_tasks` are those of them with both outcomes."""
    if tasks < MIN_TASKS:
        return _too_little(
            f"a verdict needs {MIN_TASKS} tasks that were attempted twice or more and ran past the landmark, "
            f"and this has {tasks}"
        )
    # Without such tasks every resample agrees. That is evidence only if so few of them could hardly matter.
    if mixed_tasks < MIN_MIXED_TASKS and tasks < MIN_MIXED_TASKS / SMALL_GAIN:
        return _too_little(
            f"a verdict needs {MIN_MIXED_TASKS} tasks with both a success and a failure, and this has {mixed_tasks}"
        )
    if not scored:
        return _too_little("the baseline monitor could not be fitted")
    if not any(setting.stopped_share for setting in settings):
        return _too_little("no threshold stops any attempt, so try a higher --stop-below")

    gains = [setting for setting in settings if _bounds(setting.learned_minus_continue)[0] > 0]
    if wins := [setting for setting in gains if _bounds(setting.learned_minus_random)[0] > 0]:
        return Verdict("act", f"Act on the monitor: {_surest(wins)}, and beats restarting at random.")
    if gains:
        return Verdict(
            "restart_blindly",
            f"Restarts pay, but the monitor is not shown to pick them better than chance: {_surest(gains)}.",
        )
    room = max(_bounds(setting.learned_minus_continue)[1] for setting in settings if setting.stopped_share)
    if room > SMALL_GAIN:
        return _too_little(
            f"no setting is shown to beat continuing, but a gain of up to {100 * room:.1f} points is not ruled out"
        )
    if room <= 0:
        return Verdict("continue", "Keep continuing: restarting on the monitor solves no more in any setting tried.")
    return Verdict(
        "continue",
        f"Keep continuing: no setting is shown to beat it, and none gains more than {100 * room:.2g} points.",
    )


def _too_little(reason: str) -> Verdict:
    return Verdict("too_little_data", f"Too little data: {reason}.")


def _bounds(estimate: Estimate) -> tuple[float, float]:
    assert estimate.interval, "there are enough tasks for one"
    return estimate.interval


def _surest(settings: list[Setting]) -> str:
    best = max(settings, key=lambda setting: _bounds(setting.learned_minus_continue)[0])
    low, high = (100 * bound for bound in _bounds(best.learned_minus_continue))
    return (
        f"at a cap of {best.cap:,}, restarting below {best.threshold:.15g} adds {low:.1f} to {high:.1f} points to the "
        "solve rate"
    )
