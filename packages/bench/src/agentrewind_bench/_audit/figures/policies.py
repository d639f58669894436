"""Stopping low scorers, against never stopping and against stopping as many at random."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from agentrewind_bench._audit.attempts import Attempts, Flags, Floats
from agentrewind_bench._audit.figures.bootstrap import Bootstrap, Estimate, ratio


@dataclass(frozen=True)
class Outcome:
    solve_rate: Estimate
    mean_tokens: Estimate


@dataclass(frozen=True)
class Setting:
    cap: int
    threshold: float
    stopped_share: float | None
    continuing: Outcome
    learned: Outcome
    random: Outcome
    between: Estimate
    within: Estimate
    learned_minus_continue: Estimate = field(default_factory=Estimate)
    learned_minus_random: Estimate = field(default_factory=Estimate)


class _Payoff(NamedTuple):
    """What each attempt earns and costs."""

    solved: Floats
    tokens: Floats


class _Terms(NamedTuple):
    """What every figure at one cap is a sum of."""

    solved: Floats
    tokens: Floats
    gain: Floats
    """From stopping instead of continuing."""
    extra_tokens: Floats
    task_gain: Floats
    """The mean gain of the task's active attempts."""


def replayed(attempts: Attempts) -> Flags:
    """A restart draws another attempt on the same task, so there has to be one."""
    return np.bincount(attempts.task)[attempts.task] > 1


def restarts(attempts: Attempts, landmark: int, caps: Sequence[int], thresholds: Sequence[float]) -> list[Setting]:
    covered = replayed(attempts)
    if not covered.any():
        nothing = Outcome(Estimate(), Estimate())
        undefined = Setting(0, 0, None, nothing, nothing, nothing, Estimate(), Estimate())
        return [replace(undefined, cap=cap, threshold=threshold) for cap in caps for threshold in thresholds]
    bootstrap = Bootstrap(attempts.task[covered])
    success, tokens = attempts.success[covered], attempts.tokens[covered]
    others = np.bincount(bootstrap.task)[bootstrap.task] - 1

    def mean_of_others(values: Floats) -> Floats:
        mean: Floats = (bootstrap.by_task(values)[bootstrap.task] - values) / others
        return mean

    def payoffs(cap: int) -> tuple[_Payoff, _Payoff]:
        fresh = _run(success, tokens, cap - landmark)
        return _run(success, tokens, cap), _Payoff(
            mean_of_others(fresh.solved), landmark + mean_of_others(fresh.tokens)
        )

    return _grid(bootstrap, payoffs, tokens > landmark, attempts.score[covered], caps, thresholds)


def skips(attempts: Attempts, caps: Sequence[int], thresholds: Sequence[float]) -> list[Setting]:
    """A skip is a stop before the first token, with nothing in the attempt's place."""
    if attempts.task_score is None:
        return []
    nothing = np.zeros(len(attempts.task))

    def payoffs(cap: int) -> tuple[_Payoff, _Payoff]:
        return _run(attempts.success, attempts.tokens, cap), _Payoff(nothing, nothing)

    everyone = np.ones(len(attempts.task), dtype=np.bool_)
    return _grid(Bootstrap(attempts.task), payoffs, everyone, attempts.task_score, caps, thresholds)


def _run(success: Flags, tokens: Floats, cap: int) -> _Payoff:
    return _Payoff((success & (tokens <= cap)).astype(np.float64), np.minimum(tokens, cap))


def _grid(
    bootstrap: Bootstrap,
    payoffs: Callable[[int], tuple[_Payoff, _Payoff]],
    active: Flags,
    score: Floats,
    caps: Sequence[int],
    thresholds: Sequence[float],
) -> list[Setting]:
    """The thresholds must ascend."""
    columns: list[np.ndarray] = [np.ones(len(active)), active]
    for cap in caps:
        columns += _terms(bootstrap, *payoffs(cap), active)
    # Each threshold stops one more band of scores, so one pass over the attempts serves the whole grid.
    band = np.where(active, np.searchsorted(thresholds, score, side="right"), len(thresholds))
    sums = np.cumsum([bootstrap.totals(columns, np.flatnonzero(band == n)) for n in range(len(thresholds) + 1)], axis=0)
    *stopped, everyone = sums / sums[-1, 0]

    found = []
    for position, cap in enumerate(caps):
        start = 2 + position * len(_Terms._fields)
        terms = slice(start, start + len(_Terms._fields))
        for threshold, chosen in zip(thresholds, stopped, strict=True):
            # Matched again in each resample.
            chance = ratio(chosen[1], everyone[1], 0)
            found.append(_setting(bootstrap, cap, threshold, chance, _Terms(*everyone[terms]), _Terms(*chosen[terms])))
    over_continue = bootstrap.simultaneous([gain for _, gain, _ in found])
    over_random = bootstrap.simultaneous([gain for _, _, gain in found])
    return [
        replace(setting, learned_minus_continue=first, learned_minus_random=second)
        for (setting, _, _), first, second in zip(found, over_continue, over_random, strict=True)
    ]


def _terms(bootstrap: Bootstrap, continued: _Payoff, stopped: _Payoff, active: Flags) -> _Terms:
    gain, extra_tokens = (stopped.solved - continued.solved) * active, (stopped.tokens - continued.tokens) * active
    task_gain = ratio(bootstrap.by_task(gain), bootstrap.by_task(active), 0)[bootstrap.task] * active
    return _Terms(continued.solved, continued.tokens, gain, extra_tokens, task_gain)


def _setting(
    bootstrap: Bootstrap, cap: int, threshold: float, chance: Floats, everyone: _Terms, stopped: _Terms
) -> tuple[Setting, Floats, Floats]:
    """Takes sums divided by the number of attempts. Also gives the resampled gains over continuing and over random."""
    estimate, solved, tokens = bootstrap.estimate, everyone.solved, everyone.tokens
    random_gain = chance * everyone.gain
    setting = Setting(
        cap,
        threshold,
        estimate(chance).value,
        continuing=Outcome(estimate(solved), estimate(tokens)),
        learned=Outcome(estimate(solved + stopped.gain), estimate(tokens + stopped.extra_tokens)),
        random=Outcome(estimate(solved + random_gain), estimate(tokens + chance * everyone.extra_tokens)),
        between=estimate(stopped.task_gain - random_gain),
        within=estimate(stopped.gain - stopped.task_gain),
    )
    return setting, stopped.gain, stopped.gain - random_gain
