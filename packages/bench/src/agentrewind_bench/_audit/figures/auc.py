"""How often a success outscores a failure. Both take only the active attempts."""

import numpy as np

from agentrewind_bench._audit.attempts import Flags, Floats, Integers
from agentrewind_bench._audit.figures.bootstrap import Bootstrap, Estimate, ratio


def pooled_auc(task: Integers, success: Flags, score: Floats) -> Estimate:
    if success.all() or not success.any():
        return Estimate()
    bootstrap = Bootstrap(task)
    order = np.argsort(score, kind="stable")
    successes, failures = order[success[order]], order[~success[order]]
    below, not_above = (np.searchsorted(score[failures], score[successes], side) for side in ("left", "right"))
    success_task, failure_task = bootstrap.task[successes], bootstrap.task[failures]
    wins, pairs = np.zeros((2, len(bootstrap.weights)))
    running = np.zeros(len(failures) + 1, dtype=np.int64)
    for resample, weights in enumerate(bootstrap.weights):
        np.cumsum(weights[failure_task], dtype=np.int64, out=running[1:])
        copies = weights[success_task].astype(np.int64)
        wins[resample] = copies @ (running[below] + running[not_above]) / 2
        pairs[resample] = copies.sum() * running[-1]
    return bootstrap.estimate(ratio(wins, pairs))


def within_task_auc(task: Integers, success: Flags, score: Floats) -> Estimate:
    mixed = np.isin(task, tasks_with_both_outcomes(task, success))
    if not mixed.any():
        return Estimate()
    bootstrap = Bootstrap(task[mixed])
    task, success = bootstrap.task, success[mixed]
    # One sorted list serves every task: by task first, then by the rank of the score.
    rank = np.unique(score[mixed], return_inverse=True)[1]
    task_start = task * len(rank)
    key = task_start + rank
    failures = np.sort(key[~success])
    below_with_half_of_ties = (np.searchsorted(failures, key, "left") + np.searchsorted(failures, key, "right")) / 2
    beaten = below_with_half_of_ties - np.searchsorted(failures, task_start)
    wins, pairs = bootstrap.totals(
        [bootstrap.by_task(beaten * success), bootstrap.by_task(success) * bootstrap.by_task(~success)]
    )
    return bootstrap.estimate(wins / pairs)


def tasks_with_both_outcomes(task: Integers, success: Flags) -> Integers:
    return np.intersect1d(task[success], task[~success])
