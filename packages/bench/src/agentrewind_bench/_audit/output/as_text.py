"""The report for people."""

from collections.abc import Iterator, Sequence

from agentrewind.adapter import printable
from agentrewind_bench._audit.figures.bootstrap import Estimate
from agentrewind_bench._audit.figures.policies import Outcome, Setting
from agentrewind_bench._audit.report import Report


def print_text(report: Report) -> None:
    sections = [_summary(report), _aucs(report), _restarts(report), _skips(report), [report.verdict.sentence]]
    print(printable("\n\n".join(filter(None, map("\n".join, sections)))))


def _summary(report: Report) -> Iterator[str]:
    yield (
        f"Attempts: {report.attempts:,}. Tasks: {report.tasks:,}. "
        f"Active at the landmark of {report.landmark:,} tokens: {report.active_attempts:,}."
    )
    if report.left_out:
        yield f"Left out as infrastructure errors: {report.left_out:,}."
    flags = [f"--{name.replace('_', '-')} {value:.15g}" for name, values in report.chosen.items() for value in values]
    if flags:
        yield f"Chosen from the data: {' '.join(flags)}"
    yield from report.notes


def _aucs(report: Report) -> Iterator[str]:
    yield f"Pooled AUC       {_with_interval(report.pooled_auc, '.3f')}"
    yield f"Within-task AUC  {_with_interval(report.within_task_auc, '.3f')}"


def _restarts(report: Report) -> Iterator[str]:
    if not report.replays or not report.replayed_attempts:
        return
    yield f"Restarts, over {report.replayed_attempts:,} attempts: solve rate / mean tokens"
    yield from _outcomes(report.replays, "STOPPED")
    yield ""
    yield "Gain of learned restarts, in points of solve rate. The 95% intervals hold for all rows at once."
    yield from _table(
        ["CAP", "BELOW", "OVER CONTINUE", "OVER RANDOM", "BETWEEN", "WITHIN"],
        [
            [
                *_grid_cells(setting),
                _points(setting.learned_minus_continue),
                _points(setting.learned_minus_random),
                _points(Estimate(setting.between.value)),
                _points(Estimate(setting.within.value)),
            ]
            for setting in report.replays
        ],
    )


def _skips(report: Report) -> Iterator[str]:
    if not report.skips:
        return
    yield f"Skipping by task_score, over {report.attempts:,} attempts: solve rate / mean tokens"
    yield from _outcomes(report.skips, "SKIPPED", with_gain=True)


def _outcomes(settings: list[Setting], verb: str, *, with_gain: bool = False) -> Iterator[str]:
    header = ["CAP", "BELOW", verb, "CONTINUE", "LEARNED", "RANDOM"]
    rows = [
        [*_grid_cells(each), f"{each.stopped_share:.0%}", *map(_outcome, (each.continuing, each.learned, each.random))]
        + ([_points(each.learned_minus_random)] if with_gain else [])
        for each in settings
    ]
    return _table([*header, "OVER RANDOM"] if with_gain else header, rows)


def _grid_cells(setting: Setting) -> list[str]:
    return [f"{setting.cap:,}", f"{setting.threshold:.15g}"]


def _outcome(outcome: Outcome) -> str:
    return f"{outcome.solve_rate.value:.1%} / {outcome.mean_tokens.value:,.0f}"


def _points(estimate: Estimate) -> str:
    return _with_interval(estimate, "+z.1f", scale=100)


def _with_interval(estimate: Estimate, style: str, scale: int = 1) -> str:
    if estimate.value is None:
        return "undefined: no success and failure to compare"
    bounds = " to ".join(format(scale * bound, style) for bound in estimate.interval or ())
    return format(scale * estimate.value, style) + (f" ({bounds})" if bounds else "")


def _table(header: list[str], rows: Sequence[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return ("  ".join(map(str.rjust, row, widths)) for row in (header, *rows))
