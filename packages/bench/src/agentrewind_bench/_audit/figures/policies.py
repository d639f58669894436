"""Stopping low scorers, against never stopping and against stopping as many at random."""

from collections.abc import Callable, Iterator, Sequence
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
    stops = {threshold: active & (score < threshold) for threshold in thresholds}
    found = [each for cap in caps for each in _at_cap(bootstrap, cap, *payoffs(cap), active, stops)]
    over_continue = bootstrap.simultaneous([gain for _, gain, _ in found])
    over_random = bootstrap.simultaneous([gain for _, _, gain in found])
    return [
        replace(setting, learned_minus_continue=first, learned_minus_random=second)
        for (setting, _, _), first, second in zip(found, over_continue, over_random, strict=True)
    ]


def _at_cap(
    bootstrap: Bootstrap, cap: int, continued: _Payoff, stopped: _Payoff, active: Flags, stops: dict[float, Flags]
) -> Iterator[tuple[Setting, Floats, Floats]]:
    """Each setting, with its resampled gains over continuing and over random."""
    by_task, estimate = bootstrap.by_task, bootstrap.estimate
    gain, extra_tokens = (stopped.solved - continued.solved) * active, (stopped.tokens - continued.tokens) * active
    task_mean_gain = ratio(by_task(gain), by_task(active), 0)[bootstrap.task]
    overall = [np.ones(len(active)), *continued]
    # Everything is a sum over tasks, which makes all resamples one matrix product.
    sums = bootstrap.totals(
        [by_task(values) for values in overall]
        + [
            by_task(values * chosen)
            for chosen in (active, *stops.values())
            for values in (active, gain, extra_tokens, task_mean_gain)
        ]
    )
    solved, tokens = sums[1 : len(overall)] / sums[0]
    all_active, *by_threshold = (sums[len(overall) :] / sums[0]).reshape(1 + len(stops), 4, -1)
    active_share, gain_of_all, tokens_of_all, _ = all_active
    continuing = Outcome(estimate(solved), estimate(tokens))

    for threshold, (share, learned_gain, learned_tokens, gain_by_task) in zip(stops, by_threshold, strict=True):
        # Matched again in each resample.
        chance = ratio(share, active_share, 0)
        random_gain = chance * gain_of_all
        setting = Setting(
            cap,
            threshold,
            estimate(chance).value,
            continuing,
            learned=Outcome(estimate(solved + learned_gain), estimate(tokens + learned_tokens)),
            random=Outcome(estimate(solved + random_gain), estimate(tokens + chance * tokens_of_all)),
            between=estimate(gain_by_task - random_gain),
            within=estimate(learned_gain - gain_by_task),
        )
        yield setting, learned_gain, learned_gain - random_gain
