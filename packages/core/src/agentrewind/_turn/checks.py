"""Runs the acceptance checks when the agent says that it has finished."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agentrewind._environment.processes import commands
from agentrewind._hooks import CheckResult, Execute, hookimpl
from agentrewind._plugins import emit, manager
from agentrewind._text import clip

if TYPE_CHECKING:
    from agentrewind._run.live import LiveRun

_OUTPUT_LIMIT = 4_000


@hookimpl(trylast=True)
def agentrewind_check(command: str, timeout: float, execute: Execute) -> CheckResult:
    exit_code, output = execute(command, timeout)
    verdict = f"It was stopped after {timeout:g} s." if exit_code is None else f"Exit code {exit_code}."
    return CheckResult(exit_code == 0, f"{output.rstrip()}\n{verdict}".lstrip())


@dataclass
class Outcome:
    progress: dict[str, Any]
    """As recorded on the checkpoint."""
    feedback: str | None


def reach(recorded: Mapping[str, Any]) -> float:
    """How many checks passed, counting part of one that has criteria."""
    return len(recorded["passed"]) + float(recorded.get("progress", 0))


def tally(recorded: Mapping[str, Any], *, in_words: bool = False) -> str:
    """As in 2/5, or 40% if a check has criteria."""
    if "progress" in recorded:
        return f"{reach(recorded) / recorded['total']:.0%}" + " of the checks" * in_words
    return ("{} of {} checks" if in_words else "{}/{}").format(len(recorded["passed"]), recorded["total"])


def run_checks(run: "LiveRun") -> Outcome:
    def execute(command: str, timeout: float) -> tuple[int | None, str]:
        return commands.execute(run.sandbox, run.activity.processes.marking() + command, timeout)

    checks, passed = run.config.checks, list[str]()
    for check in checks:
        try:
            result = manager().hook.agentrewind_check(
                command=check.run, workspace=run.workspace, timeout=check.timeout, execute=execute
            )
        except Exception as error:
            result = CheckResult(False, f"The check could not be run: {error!r}")
        emit("check", run.name, check=check.name, passed=result.passed)
        if not result.passed:
            output = result.output
            if len(output) > _OUTPUT_LIMIT:
                output = f"{output[: _OUTPUT_LIMIT // 4]}\n[cut]\n{output[-_OUTPUT_LIMIT * 3 // 4 :]}"
            if result.criterion is not None:
                progress: dict[str, Any] = {"passed": passed, "failed": result.criterion, "detail": clip(output, 300)}
                feedback = f"[AgentRewind] The task is not finished. The check `{result.criterion}` failed:\n{output}"
                return Outcome(progress | {"total": len(checks), "progress": result.progress}, feedback)
            # A check with its own feedback may be one that the agent is not meant to read.
            detail = check.feedback or f"$ {check.run}\n{output}"
            title = f"`{check.name}`" if check.id or not check.feedback else f"number {len(passed) + 1}"
            progress = {"passed": passed, "failed": title.strip("`"), "detail": clip(check.feedback or output, 300)}
            feedback = (
                f"[AgentRewind] The task is not finished. {len(passed)} of {len(checks)} checks passed, "
                f"then the check {title} failed:\n{detail}"
            )
            return Outcome(progress | {"total": len(checks)}, feedback)
        passed.append(check.id or (f"number {len(passed) + 1}" if check.feedback else check.run))
    return Outcome({"passed": passed, "total": len(checks)}, None)
