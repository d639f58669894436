"""The report as a picture. It shows no text from the file, so none can be taken for mathtext."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from agentrewind_bench._audit.attempts import Floats
from agentrewind_bench._audit.figures.bootstrap import Estimate
from agentrewind_bench._audit.figures.policies import Setting
from agentrewind_bench._audit.report import Report

_INK, _FAINT = "0.25", "0.6"
_LEARNED = {"marker": "o", "markersize": 4.5, "linestyle": "-"}
_RANDOM = {"marker": "o", "markersize": 4.5, "markerfacecolor": "white", "linestyle": "--", "linewidth": 1}
_CONTINUE = {"marker": "*", "markersize": 12, "linestyle": "none", "zorder": 3}
_WITHIN = {"marker": "s", "markersize": 4.5, "linestyle": "-"}
_BETWEEN = {"marker": "^", "markersize": 5, "markerfacecolor": "white", "linestyle": ":"}
_STOPPED = "Active attempts restarted"


def save_plot(report: Report, path: Path) -> None:
    replays = report.replays if report.replayed_attempts else []
    layout: list[Any] = [["auc", "auc"], ["gain", "cost"], ["split", "skip" if report.skips else "split"]]
    if not replays:
        layout = layout[:1] + ([["skip", "skip"]] if report.skips else [])
    heights = [0.8] + [3.0] * (len(layout) - 1)
    figure = Figure(figsize=(11, 1.6 + 1.15 * sum(heights)), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.12))
    figure.suptitle(fill(report.verdict.sentence, 105), fontsize=12, fontweight="bold")
    panels: dict[str, Any] = figure.subplot_mosaic(layout, height_ratios=heights)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="0.93")
        axes.set_axisbelow(True)

    _draw_aucs(panels["auc"], report)
    if replays:
        _draw_gains(panels["gain"], replays)
        _draw_costs(panels["cost"], replays, "What do restarts cost?")
        _draw_split(panels["split"], replays)
    if report.skips:
        _draw_costs(panels["skip"], report.skips, "What does skipping hard tasks save?")
    caps = [
        Line2D([], [], color=color, lw=6, label=f"cap {row[0].cap:,}")
        for color, row in _by_cap(replays or report.skips)
    ]
    if caps:
        figure.legend(handles=caps, loc="outside lower center", ncols=min(len(caps), 7), frameon=False)
    figure.savefig(path, dpi=110)


def _draw_aucs(axes: Any, report: Report) -> None:
    for height, auc in ((1, report.pooled_auc), (0, report.within_task_auc)):
        if auc.value is None:
            axes.text(0.51, height, "undefined", va="center", color=_FAINT)
            continue
        low, high = auc.interval or (auc.value, auc.value)
        axes.hlines(height, low, high, color=_INK)
        axes.plot(auc.value, height, "o", color=_INK, clip_on=False)
        axes.annotate(f"{auc.value:.2f}", (auc.value, height), (0, 6), textcoords="offset points", ha="center")
    axes.axvline(0.5, color=_FAINT, linewidth=1, zorder=1)
    axes.set_yticks([1, 0], ["Pooled", "Within task"])
    axes.set(xlim=(0, 1), ylim=(-0.5, 1.9), xticks=np.linspace(0, 1, 11))
    _label(
        axes, f"Do successes score higher at {report.landmark:,} tokens?", "AUC with 95% interval (0.5 is chance)", ""
    )


def _draw_gains(axes: Any, settings: list[Setting]) -> None:
    rows = list(_by_cap(settings))
    for position, (color, row) in enumerate(rows):
        # Side by side, or the caps' intervals would hide each other.
        shares = _shares(row) + (position - (len(rows) - 1) / 2) * min(0.008, 0.04 / len(rows))
        learned = _points([each.learned_minus_continue for each in row])
        axes.plot(shares, learned, color=color, **_LEARNED)
        axes.plot(shares, learned - _points([each.learned_minus_random for each in row]), color=color, **_RANDOM)
        low, high = 100 * np.array([each.learned_minus_continue.interval or (np.nan, np.nan) for each in row]).T
        axes.vlines(shares, low, high, color=color, alpha=0.4, linewidth=2)
    _zero_line_and_shares(axes)
    _key(axes, {"learned, with simultaneous 95% interval": _LEARNED, "random": _RANDOM})
    _label(axes, "Do restarts solve more than continuing?", _STOPPED, "Gain over continuing (points)")


def _draw_costs(axes: Any, settings: list[Setting], title: str) -> None:
    for color, row in _by_cap(settings):
        for outcomes, style in (
            ([row[0].continuing], _CONTINUE),
            ([row[0].continuing, *(each.random for each in row)], _RANDOM),
            ([row[0].continuing, *(each.learned for each in row)], _LEARNED),
        ):
            tokens = [outcome.mean_tokens.value for outcome in outcomes]
            axes.plot(tokens, _points([outcome.solve_rate for outcome in outcomes]), color=color, **style)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _key(axes, {"continue": _CONTINUE, "learned": _LEARNED, "random": _RANDOM})
    _label(axes, title, "Mean tokens", "Solve rate (%)")


def _draw_split(axes: Any, settings: list[Setting]) -> None:
    for color, row in _by_cap(settings):
        axes.plot(_shares(row), _points([each.within for each in row]), color=color, **_WITHIN)
        axes.plot(_shares(row), _points([each.between for each in row]), color=color, **_BETWEEN)
    _zero_line_and_shares(axes)
    _key(axes, {"within: picking attempts": _WITHIN, "between: picking tasks": _BETWEEN})
    _label(axes, "Where does learned differ from random?", _STOPPED, "Gain over random (points)")


def _by_cap(settings: list[Setting]) -> Iterator[tuple[Any, list[Setting]]]:
    rows = [list(row) for _, row in groupby(settings, lambda setting: setting.cap)]
    return zip(colormaps["viridis"](np.linspace(0.05, 0.75, len(rows))), rows, strict=True)


def _shares(settings: list[Setting]) -> Floats:
    return np.array([setting.stopped_share for setting in settings], dtype=np.float64)


def _points(estimates: list[Estimate]) -> Floats:
    return 100 * np.array([estimate.value for estimate in estimates], dtype=np.float64)


def _zero_line_and_shares(axes: Any) -> None:
    axes.axhline(0, color=_FAINT, linewidth=1, zorder=1)
    axes.set_xlim(-0.03, 1.03)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _key(axes: Any, styles: dict[str, Any]) -> None:
    """Above the panel, where it can cover no data."""
    handles = [Line2D([], [], color=_INK, label=label, **style) for label, style in styles.items()]
    axes.legend(
        handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize=9, borderaxespad=0
    )


def _label(axes: Any, title: str, across: str, up: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, pad=22 if axes.get_legend() else 6)
    axes.set(xlabel=across, ylabel=up)
