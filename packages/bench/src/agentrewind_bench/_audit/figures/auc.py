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
    aucs = []
    for weights in bootstrap.blocks(len(task)):
        failures_so_far = np.zeros((len(weights), len(failures) + 1), dtype=np.int64)
        np.cumsum(weights.take(failure_task, axis=1), axis=1, dtype=np.int64, out=failures_so_far[:, 1:])
        beaten = (failures_so_far.take(below, axis=1) + failures_so_far.take(not_above, axis=1)) / 2
        copies = weights.take(success_task, axis=1).astype(np.float64)
        aucs.append(ratio((copies * beaten).sum(axis=1), copies.sum(axis=1) * failures_so_far[:, -1]))
    return bootstrap.estimate(np.concatenate(aucs))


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
    wins, pairs = bootstrap.totals([beaten, bootstrap.by_task(~success)[task]], np.flatnonzero(success))
    return bootstrap.estimate(wins / pairs)


def tasks_with_both_outcomes(task: Integers, success: Flags) -> Integers:
    return np.intersect1d(task[success], task[~success])
