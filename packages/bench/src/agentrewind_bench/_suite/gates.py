"""The three gates that admit a task."""

from dataclasses import dataclass

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._suite.boxes import Boxes
from agentrewind_bench._suite.judge import Judge, Judgement
from agentrewind_bench._suite.tasks import Task


@dataclass(frozen=True)
class Admission:
    task: str
    problems: list[str]


def admit(task: Task, boxes: Boxes) -> Admission:
    problems: list[str] = []
    try:
        judge = Judge(task.bundle(), boxes)
        start = judge.start()

        def solved_by(name: str) -> Judgement:
            return judge.verify(judge.after(start, task.text(f"solution/{name}"), name))

        if judge.verify(start).status == "pass":
            problems.append("The untouched workspace passes.")
        if failure := solved_by("reference.sh").first_failure:
            problems.append(f"reference.sh fails at {failure.id}: {clip(failure.feedback or '', 300)}")
        expected = task.text("solution/out_of_order.fails_at").strip()
        failure = solved_by("out_of_order.sh").first_failure
        if not failure or failure.id != expected:
            outcome = f"fails at {failure.id}" if failure else "passes"
            problems.append(f"out_of_order.sh {outcome}, and should fail at {expected}.")
    except RewindError as error:
        problems.append(str(error))
    return Admission(task.id, problems)
