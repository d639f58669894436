"""Intervals from resampling whole tasks.

A figure is computed as an array along `Bootstrap.weights`: first on the data as it is, then on each resample.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agentrewind_bench._audit.attempts import Floats, Integers

RESAMPLES = 1_000
CONFIDENCE = 0.95
_ROWS_PER_BLOCK = 1_024
_CELLS_PER_BLOCK = 100_000
# Sums that should cancel leave a residue, which must not pass for a gain.
_DECIMALS = 12


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    interval: tuple[float, float] | None = None


class Bootstrap:
    def __init__(self, task: Integers) -> None:
        """Takes the task of each attempt that the figures cover."""
        names, self.task = np.unique(task, return_inverse=True)
        self.tasks = len(names)
        random = np.random.default_rng(0)
        # How often each task is drawn. A byte each keeps 150,000 tasks to 150 MB.
        self.weights = np.empty((1 + RESAMPLES, self.tasks), dtype=np.uint8)
        for block in self.blocks(self.tasks):
            draws = random.integers(self.tasks, size=block.shape) + self.tasks * np.arange(len(block))[:, None]
            block[:] = np.bincount(draws.ravel(), minlength=block.size).reshape(block.shape)
        self.weights[0] = 1

    def blocks(self, width: int) -> Iterator[NDArray[np.uint8]]:
        """The weights, in as many resamples at a time as stay in the cache when each needs `width` numbers."""
        step = max(_CELLS_PER_BLOCK // width, 1)
        return (self.weights[start : start + step] for start in range(0, len(self.weights), step))

    def by_task(self, values: np.ndarray) -> Floats:
        """Sums a value that each attempt has."""
        return np.bincount(self.task, values, minlength=self.tasks).astype(np.float64)

    def totals(self, columns: list[np.ndarray], rows: Integers) -> Floats:
        """For each column of values that the attempts have, its sum over these rows in each resample."""
        totals = np.zeros((len(columns), 1 + RESAMPLES))
        for start in range(0, len(rows), _ROWS_PER_BLOCK):
            block = rows[start : start + _ROWS_PER_BLOCK]
            weights = self.weights.take(self.task[block], axis=1).astype(np.float64)
            totals += np.array([column[block] for column in columns]) @ weights.T
        return totals

    def estimate(self, figure: Floats) -> Estimate:
        """With a percentile interval, from the resamples in which the figure is defined."""
        if np.isnan(figure[0]):
            return Estimate()
        if self.tasks < 2:
            return Estimate(_tidy(figure[0]))
        low, high = np.quantile(figure[1:][~np.isnan(figure[1:])], [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
        return Estimate(_tidy(figure[0]), (_tidy(low), _tidy(high)))

    def simultaneous(self, figures: list[Floats]) -> list[Estimate]:
        """With intervals that hold all at once, so that picking the best figure does not flatter it."""
        if self.tasks < 2 or not figures:
            return [self.estimate(figure) for figure in figures]
        table = np.round(figures, _DECIMALS)
        values, errors = table[:, 0], table[:, 1:] - table[:, :1]
        spread = errors.std(axis=1)
        worst = ratio(np.abs(errors), spread[:, None], 0).max(axis=0)
        margins = np.quantile(worst, CONFIDENCE) * spread
        return [
            Estimate(_tidy(value), (_tidy(value - margin), _tidy(value + margin)))
            for value, margin in zip(values, margins, strict=True)
        ]


def ratio(top: Floats, bottom: Floats, undefined: float = np.nan) -> Floats:
    quotient: Floats = np.divide(top, bottom, out=np.full(top.shape, undefined, np.float64), where=bottom != 0)
    return quotient


def _tidy(number: float) -> float:
    # Adding zero turns -0.0 into 0.0.
    return round(float(number), _DECIMALS) + 0.0
