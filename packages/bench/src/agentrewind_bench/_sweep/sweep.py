"""Runs the episodes that a sweep still lacks."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from agentrewind import RewindError
from agentrewind.adapter import clip, printable
from agentrewind_bench._episode import strategies
from agentrewind_bench._episode.episode import Job, Outcome
from agentrewind_bench._episode.result import Result
from agentrewind_bench._episode.settings import Endpoint, Settings
from agentrewind_bench._suite.tasks import Task
from agentrewind_bench._sweep.folder import Folder, Key
from agentrewind_bench._sweep.workers import Submit

_ERRORS_IN_A_ROW = 3


@dataclass(frozen=True)
class Plan:
    settings: Settings
    endpoint: Endpoint
    tasks: Sequence[Task]
    strategies: Sequence[str]
    repeats: int
    workers: int
    budget: float | None


class Sweep:
    def __init__(self, plan: Plan, folder: Folder, id: str) -> None:
        self._plan, self._folder, self._id = plan, folder, id
        self._results = folder.results()
        self._waiting = deque(key for key in self._wanted() if not self._is_finished(key))
        self._spent = folder.spent_in_vain() + sum(each.cost or 0 for each in self._results.values())
        self._errors_in_a_row = 0

    @property
    def unfinished(self) -> int:
        return sum(not self._is_finished(key) for key in self._wanted())

    @property
    def obstacle(self) -> str | None:
        """Why no more episodes start."""
        if self._errors_in_a_row >= _ERRORS_IN_A_ROW:
            return f"The sweep stopped after {_ERRORS_IN_A_ROW} infrastructure errors in a row."
        if self._plan.budget is not None and self._spent >= self._plan.budget:
            return f"The sweep has spent {self._spent:.2f} of its --budget of {self._plan.budget:g}."
        return None

    def run(self, submit: Submit) -> None:
        running: dict[Future[Outcome], Key] = {}
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        with Progress("Episodes", *columns, console=Console(stderr=True, markup=False, highlight=False)) as progress:
            done = len(list(self._wanted())) - len(self._waiting)
            bar = progress.add_task("", completed=done, total=done + len(self._waiting))
            while running or (self._waiting and not self.obstacle):
                while self._waiting and not self.obstacle and len(running) < self._plan.workers:
                    key = self._waiting.popleft()
                    running[self._start(key, submit)] = key
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    result = self._record(running.pop(future), future)
                    progress.console.print(printable(_line(result)), soft_wrap=True, emoji=False)
                    done += 1
                    progress.update(bar, completed=done, total=done + len(running) + len(self._waiting))

    def _wanted(self) -> Iterator[Key]:
        """In an order that leaves an interrupted sweep with whole pairs to compare."""
        plan = self._plan
        names = dict.fromkeys(strategies.CONTINUE if name == strategies.PAIRED else name for name in plan.strategies)
        for repeat in range(1, plan.repeats + 1):
            for task in plan.tasks:
                for name in names:
                    yield task.id, name, repeat
                    yield from self._arms((task.id, name, repeat))

    def _arms(self, key: Key) -> list[Key]:
        (task, strategy, repeat), result = key, self._results.get(key)
        is_stuck = strategy == strategies.CONTINUE and result and result.ending == "stuck"
        return [
            (task, arm, repeat) for arm in strategies.ARMS if is_stuck and strategies.PAIRED in self._plan.strategies
        ]

    def _is_finished(self, key: Key) -> bool:
        return key in self._results and self._results[key].success is not None

    def _start(self, key: Key, submit: Submit) -> Future[Outcome]:
        try:
            return submit(self._job(key))
        except (RewindError, OSError) as error:
            failed, result = Future[Outcome](), self._error(key, str(error))
            failed.set_result(Outcome(result, concerns_the_task=True))
            return failed

    def _job(self, key: Key) -> Job:
        plan, (id, strategy, repeat) = self._plan, key
        task = next(each for each in plan.tasks if each.id == id)
        start = self._folder.final_state(id, repeat) if strategy in strategies.ARMS else None
        return Job(
            self._id, plan.settings, plan.endpoint, task.bundle(plan.settings.from_trap), strategy, repeat, start
        )

    def _error(self, key: Key, cause: str) -> Result:
        return Result(task=key[0], strategy=key[1], repeat=key[2], from_trap=self._plan.settings.from_trap, error=cause)

    def _record(self, key: Key, future: Future[Outcome]) -> Result:
        try:
            outcome = future.result()
        except Exception as error:
            cause = f"The worker failed: {clip(str(error), 300)}"
            outcome = Outcome(self._error(key, cause))
        result = outcome.result
        self._folder.save(result, outcome.final_state)
        self._results[key] = result.model_copy(update={"messages": []})
        self._spent += result.cost or 0
        if not outcome.concerns_the_task and self._errors_in_a_row < _ERRORS_IN_A_ROW:
            self._errors_in_a_row = self._errors_in_a_row + 1 if result.error else 0
        self._waiting.extendleft(reversed([arm for arm in self._arms(key) if not self._is_finished(arm)]))
        return result


def _line(result: Result) -> str:
    name = f"{result.task} {result.strategy} {result.repeat}"
    if result.progress is None:
        return f"{name}: infrastructure error. {result.error}"
    return f"{name}: {result.ending}, {result.progress:.0%} progress, {result.usage.total:,} tokens"
