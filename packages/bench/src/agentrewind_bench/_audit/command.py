"""The command line. Every `agentrewind` command loads this module, so the work is imported only when it runs."""

import math
from pathlib import Path
from typing import Annotated

import typer

from agentrewind import RewindError
from agentrewind_bench._audit.limits import MAX_GRID_SIDE, MAX_TOKENS

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def _tokens_option(help: str) -> object:
    return typer.Option(metavar="TOKENS", help=f"{help} Default: chosen from the lengths.")


def audit(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE",
            help="One attempt a row, as JSON Lines, CSV or Parquet: task, success, and either tokens and score, or "
            "messages. Or a directory that `bench run` wrote.",
        ),
    ],
    landmark: Annotated[int | None, _tokens_option("How far into an attempt the monitor gave its score.")] = None,
    cap: Annotated[list[int] | None, _tokens_option("The budget of an attempt and its restart. Repeatable.")] = None,
    stop_below: Annotated[
        list[float] | None,
        typer.Option(metavar="SCORE", help="Restart attempts that score lower. Repeatable. Default: from the scores."),
    ] = None,
    skip_below: Annotated[
        list[float] | None,
        typer.Option(metavar="SCORE", help="Skip tasks with a lower task_score. Repeatable. Default: from the scores."),
    ] = None,
    strategy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which episodes of a `bench run` to audit. Default: continue.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a plot, as PNG, SVG or PDF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Tell whether a failure monitor is worth acting on."""
    _check_grid(landmark, cap or [], stop_below or [], skip_below or [])
    if plot:
        _check_plot(plot)

    from agentrewind_bench._audit.output.as_json import print_json
    from agentrewind_bench._audit.output.as_text import print_text
    from agentrewind_bench._audit.reading.load import load
    from agentrewind_bench._audit.report import build_report

    report = build_report(load(file, strategy), landmark, cap or [], stop_below or [], skip_below or [])
    if plot:
        from agentrewind_bench._audit.output.as_plot import save_plot

        save_plot(report, plot)
    (print_json if as_json else print_text)(report)


def _check_grid(landmark: int | None, caps: list[int], stop_below: list[float], skip_below: list[float]) -> None:
    if landmark is not None and not 0 <= landmark <= MAX_TOKENS:
        raise RewindError(f"--landmark must be from 0 to {MAX_TOKENS:,}.")
    if not all(0 < cap <= MAX_TOKENS for cap in caps):
        raise RewindError(f"--cap must be from 1 to {MAX_TOKENS:,}.")
    for flag, values in (("--cap", caps), ("--stop-below", stop_below), ("--skip-below", skip_below)):
        if len(set(values)) > MAX_GRID_SIDE:
            raise RewindError(f"{flag} is given {len(set(values))} values, and the limit is {MAX_GRID_SIDE}.")
        if not all(map(math.isfinite, values)):
            raise RewindError(f"{flag} must be a finite number.")


def _check_plot(plot: Path) -> None:
    if plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise RewindError(f"--plot needs a name that ends in one of {', '.join(_PLOT_SUFFIXES)}.")
    if not plot.parent.is_dir():
        raise RewindError(f"--plot: there is no directory {plot.parent}.")
