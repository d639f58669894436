"""One audit from top to bottom: settle the grid, score, measure, judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from agentrewind import RewindError
from agentrewind_bench._audit.attempts import Attempts, Flags
from agentrewind_bench._audit.figures.auc import pooled_auc, tasks_with_both_outcomes, within_task_auc
from agentrewind_bench._audit.figures.bootstrap import Estimate
from agentrewind_bench._audit.figures.defaults import default_caps, default_landmark, default_thresholds
from agentrewind_bench._audit.figures.policies import Setting, replayed, restarts, skips
from agentrewind_bench._audit.verdict import MIN_TASKS, Verdict, judge


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    attempts: int
    tasks: int
    left_out: int
    active_attempts: int
    replayed_attempts: int
    landmark: int
    monitor: str
    chosen: dict[str, Sequence[float]]
    """The flags that were left out, with the values taken for them."""
    notes: list[str]
    pooled_auc: Estimate
    within_task_auc: Estimate
    replays: list[Setting]
    skips: list[Setting]


def build_report(
    attempts: Attempts, landmark: int | None, caps: list[int], stop_below: list[float], skip_below: list[float]
) -> Report:
    chosen: dict[str, Sequence[float]] = {}
    if landmark is None:
        landmark = default_landmark(attempts.tokens, attempts.score)
        chosen["landmark"] = [landmark]
    if not caps:
        caps = chosen["cap"] = default_caps(attempts.tokens, landmark)
    if min(caps) <= landmark:
        raise RewindError(
            f"--cap {min(caps)} leaves nothing for a restart at the landmark of {landmark:,} tokens. "
            "Raise it, or give a lower --landmark."
        )
    if skip_below and attempts.task_score is None:
        raise RewindError("--skip-below needs a task_score column.")

    active = attempts.tokens > landmark
    attempts = _with_scores(attempts, active, landmark)
    scored = active & ~np.isnan(attempts.score)
    if not stop_below:
        stop_below = chosen["stop_below"] = default_thresholds(attempts.score[scored])
    if not skip_below and attempts.task_score is not None:
        skip_below = chosen["skip_below"] = default_thresholds(attempts.task_score)
    caps, stop_below, skip_below = sorted(set(caps)), sorted(set(stop_below)), sorted(set(skip_below))

    replays = restarts(attempts, landmark, caps, stop_below)
    covered = replayed(attempts)
    restartable = np.unique(attempts.task[covered & active])
    mixed = np.intersect1d(restartable, tasks_with_both_outcomes(attempts.task, attempts.success))
    ranked = attempts.task[scored], attempts.success[scored], attempts.score[scored]
    return Report(
        verdict=judge(replays, tasks=len(restartable), mixed_tasks=len(mixed), scored=bool(scored.any())),
        attempts=len(attempts.task),
        tasks=len(np.unique(attempts.task)),
        left_out=attempts.left_out,
        active_attempts=int(active.sum()),
        replayed_attempts=int(covered.sum()),
        landmark=landmark,
        monitor="score" if attempts.counts is None else "baseline",
        chosen=chosen,
        notes=attempts.notes + _cautions(attempts, scored, landmark_given="landmark" not in chosen),
        pooled_auc=pooled_auc(*ranked),
        within_task_auc=within_task_auc(*ranked),
        replays=replays,
        skips=skips(attempts, caps, skip_below),
    )


def _with_scores(attempts: Attempts, active: Flags, landmark: int) -> Attempts:
    if attempts.counts is None:
        if (missing := active & np.isnan(attempts.score)).any():
            raise RewindError(
                f"{attempts.place[missing.argmax()]}: score is missing, though the attempt ran past the landmark of "
                f"{landmark:,} tokens. Fill it in, or check --landmark."
            )
        return attempts

    # scikit-learn takes seconds to import.
    from agentrewind_bench._audit.figures.baseline import baseline_scores

    unit, group = ("task", attempts.task) if attempts.repository is None else ("repository", attempts.repository)
    scores = baseline_scores(attempts.counts, attempts.success, group, active, landmark)
    if scores is None:
        note = f"The count baseline was not fitted: holding out by {unit} leaves no success, or no failure, to fit on."
        return replace(attempts, notes=[*attempts.notes, note])
    note = f"With no scores given, the monitor is the count baseline, fitted out of fold by {unit}."
    return replace(attempts, score=scores, notes=[*attempts.notes, note])


def _cautions(attempts: Attempts, scored: Flags, *, landmark_given: bool) -> list[str]:
    cautions = []
    if attempts.counts is None and not landmark_given:
        cautions.append("The figures hold only if the scores were taken at this landmark. Give yours with --landmark.")
    mixed = len(tasks_with_both_outcomes(attempts.task[scored], attempts.success[scored]))
    if 0 < mixed < MIN_TASKS:
        cautions.append(f"Tasks with both outcomes past the landmark: {mixed}. With so few, intervals are too narrow.")
    return cautions
