"""The grid for flags that were left out. It looks only at lengths and scores, never at which setting wins."""

import numpy as np

from agentrewind_bench._audit.attempts import Floats

_SHARES = (0.1, 0.25, 0.5, 0.75)


def default_landmark(tokens: Floats, score: Floats) -> int:
    unscored = np.isnan(score)
    # A monitor leaves exactly the attempts that ended before its landmark without a score.
    if unscored.any() and not unscored.all() and tokens[unscored].max() < tokens[~unscored].min():
        below = _round_down(int(tokens[~unscored].min()) - 1)
        return max(below, int(tokens[unscored].max()))
    return _round_down(max(int(np.quantile(tokens, 0.25, method="lower")) - 1, 0))


def default_caps(tokens: Floats, landmark: int) -> list[int]:
    """A tight one, a loose one, and one that cuts off no attempt even after a restart."""
    active = tokens[tokens > landmark]
    if not active.size:
        return [_round_up(2 * landmark + 1)]
    lengths = [*np.quantile(active, [0.5, 0.9], method="higher"), landmark + active.max()]
    return sorted({_round_up(int(length)) for length in lengths})


def default_thresholds(scores: Floats) -> list[float]:
    """Those that stop about a tenth, a quarter, a half and three quarters."""
    scores = np.sort(scores[~np.isnan(scores)])
    if not scores.size:
        return []
    # Nothing is below the lowest score, however many share it.
    lowest_useful = scores[min(int(np.searchsorted(scores, scores[0], side="right")), len(scores) - 1)]
    cuts = np.maximum(np.quantile(scores, _SHARES, method="higher"), lowest_useful)
    return sorted({_shortened(cut, scores) for cut in cuts})


def _shortened(cut: float, scores: Floats) -> float:
    """With as few digits as stop nearly the same attempts."""
    wanted = np.searchsorted(scores, cut)
    for digits in range(2, 17):
        short = float(f"{cut:.{digits}g}")
        if abs(np.searchsorted(scores, short) - wanted) <= 0.05 * wanted:
            return short
    return float(cut)


def _round_down(count: int) -> int:
    return count - count % _step(count)


def _round_up(count: int) -> int:
    return count + -count % _step(count)


def _step(count: int) -> int:
    """Leaves two significant digits."""
    return int(10 ** max(len(str(count)) - 2, 0))
