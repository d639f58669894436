"""Progress against tokens: what each strategy had to show at any budget."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from agentrewind_bench._episode import strategies
from agentrewind_bench._episode.result import Result
from agentrewind_bench._report.figures import by_strategy, by_task

_POINTS = 300


def progress_at(result: Result, tokens: float) -> float:
    """That of the latest submission within so many tokens."""
    return next((each.progress for each in reversed(result.submissions) if each.tokens <= tokens), result.start)


def draw(results: Sequence[Result], from_trap: bool, path: Path) -> None:
    groups = by_strategy(result for result in results if result.success is not None)
    start = "From the trap" if from_trap else "From the start"
    panels = {
        start: [name for name in groups if name not in strategies.ARMS],
        "From where Continue got stuck": [name for name in groups if name in strategies.ARMS],
    }
    panels = {title: names for title, names in panels.items() if names}
    figure = Figure(figsize=(7 * max(len(panels), 1), 4.5), layout="constrained")
    for index, (title, names) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), index)
        budgets = np.linspace(0, 1.05 * max(each.usage.total for name in names for each in groups[name]), _POINTS)
        for name in names:
            curve = [_mean_progress(groups[name], budget) for budget in budgets]
            style = "--" if name in strategies.ABLATIONS else "-"
            axes.step(budgets, curve, where="post", label=name, linestyle=style, alpha=0.85)
        axes.set(title=title, xlabel="Tokens per episode", ylabel="Mean progress at the latest submission")
        axes.set(xlim=(0, None), ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, dpi=130)


def _mean_progress(results: Sequence[Result], tokens: float) -> float:
    return float(np.mean(list(by_task(results, lambda result: progress_at(result, tokens)).values())))
