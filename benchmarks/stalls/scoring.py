"""Replays the recordings through the built-in signals, and compares their notices with the labels."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentrewind._turn import stalls, summaries
from agentrewind.adapter import Message, ToolCall
from agentrewind.plugins import Step
from benchmarks.stalls import labelled
from benchmarks.stalls.labelled import RecordedStep


@dataclass(frozen=True)
class Score:
    """Each field holds the names of runs."""

    loops: set[str]
    healthy: set[str]
    noticed: set[str]

    @property
    def missed(self) -> list[str]:
        return sorted(self.loops - self.noticed)

    @property
    def false_notices(self) -> list[str]:
        return sorted(self.healthy & self.noticed)

    def table(self) -> str:
        precision, recall = (_share(len(self.loops & self.noticed), len(whole)) for whole in (self.noticed, self.loops))
        return (
            "| Loops | Healthy runs | Precision | Recall |\n|---|---|---|---|\n"
            f"| {len(self.loops)} | {len(self.healthy)} | {precision} | {recall} |"
        )

    def report(self) -> str:
        missed = [f"Missed: {name}" for name in self.missed]
        return "\n".join([self.table(), "", *missed, *(f"False notice: {name}" for name in self.false_notices)])


def score() -> Score:
    scripts, recordings = labelled.scripts().runs, labelled.recordings()
    if unrecorded := scripts.keys() - recordings.keys():
        raise SystemExit(f"No recording of {sorted(unrecorded)}. Run `python -m benchmarks.stalls.record`.")
    loops = {name for name, script in scripts.items() if script.label == "loop"}
    return Score(loops, scripts.keys() - loops, {name for name in scripts if _gets_notice(recordings[name])})


def _gets_notice(run: Sequence[RecordedStep]) -> bool:
    steps = [Step(0, None, (), 0, {}, (), None, False)]
    for number, each in enumerate(run, 1):
        call = Message("call", "assistant", "", [ToolCall("call", "shell", {"command": each.command})])
        actions = summaries.actions([call, Message("result", "tool", each.output, answers="call", failed=each.failed)])
        steps.append(
            Step(number, number - 1, actions, each.changed_count, each.versions, (), None, False, changed=each.changed)
        )
        if stalls.find(steps):
            return True
    return False


def _share(count: int, total: int) -> str:
    return f"{count / total:.0%} ({count} of {total})" if total else "none"
