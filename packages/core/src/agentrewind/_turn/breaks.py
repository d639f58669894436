"""The answer to `find_break`. Every error here is written for the model."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import TYPE_CHECKING

from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.rights import Rights
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import Trees
from agentrewind._errors import RewindError
from agentrewind._run import differences
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.probes import bisection, places
from agentrewind._run.probes.bisection import Bisection, Trial
from agentrewind._run.probes.place import Place
from agentrewind._sandbox.guest.command import Finished
from agentrewind._text import clip
from agentrewind._turn import checks, listing, requests
from agentrewind._turn.context import ToolCall

if TYPE_CHECKING:
    from agentrewind._config import Check

_OUTPUT_LIMIT = 2_000
_PATCH_LINES, _PATCH_LINE_LIMIT, _PATCH_LIMIT = 40, 200, 2_000
_STEPS_LISTED = 5


@dataclass(frozen=True)
class Question:
    command: str
    timeout: float
    check: "Check | None"


def question(run: LiveRun, call: ToolCall) -> Question:
    command = requests.text(call.arguments.get("command"), "command")
    for position, check in enumerate(run.config.checks):
        if command.strip() == checks.name_for_model(check, position):
            if check.feedback:
                raise RewindError("That check is hidden. Give a command of your own that shows the failure.")
            return Question(check.run, check.timeout, check)
    return Question(command, requests.seconds(call.arguments.get("timeout")), None)


def answer(run: LiveRun, asked: Question, stopped: Callable[[], bool]) -> str:
    with places.of_live_run(run, is_in_place=not run.sandbox.is_local) as place:
        history = place.history
        passed = _last_passed(history, asked.check.name) if asked.check else None
        found = bisection.bisect(place, lambda: _try(place, asked, stopped), likely_good=passed)
        lines = [found.summary, *_story(history, found, _may_read(run))]
    outputs = (("passing", found.good_output), ("failing", found.bad_output))
    lines += [f"The {kind} output:\n{checks.shortened(text, _OUTPUT_LIMIT)}" for kind, text in outputs if text]
    return "\n".join([*lines, *place.notes])


def _last_passed(history: History, check: str) -> int | None:
    line = reversed(history.lineage(history.head))
    return next((each.id for each in line if each.summary.checks and check in each.summary.checks.passed), None)


def _try(place: Place, asked: Question, stopped: Callable[[], bool]) -> Trial:
    troubles: list[RewindError] = []

    def execute(command: str, timeout: float) -> Finished:
        """A check takes any error for its own failure, which this is not."""
        try:
            return place.execute(command, timeout, stopped)
        except RewindError as error:
            troubles.append(error)
            raise

    if asked.check:
        result = checks.run_one(asked.check, place.directory, execute)
        trial = Trial("good" if result.passed else "bad", result.output)
    else:
        trial = bisection.trial(execute(asked.command, asked.timeout), asked.timeout)
    if troubles or stopped():
        raise troubles[0] if troubles else RewindError("The search was stopped.")
    return trial


def _may_read(run: LiveRun) -> differences.MayRead:
    """No more than `read_checkpoint` would show."""
    rights = Rights.of_agent(run.sandbox)

    def may_read(trees: Trees, snapshot: Snapshot, path: bytes) -> bool:
        files = NamedFiles(trees, snapshot, "", run.history.label, run.environment.files.rules)
        try:
            if entry := files.find(path):
                rights.require_read(files, path, entry)
        except RewindError:
            return False
        return True

    return may_read


def _story(history: History, found: Bisection, may_read: differences.MayRead) -> list[str]:
    """What the step did, under the number that undoes it, and how it changed the files."""
    if found.last_good is None:
        return []
    line = bisection.suspects(history, found)
    steps = [f"{before.id}: {listing.happened(history, after)}" for before, after in pairwise(line)]
    story = [clip(step, 900) for step in steps[:_STEPS_LISTED]]
    story = [f"What came next, which a rewind to {found.last_good} takes back:", *story] if story else []
    with history.store.using():
        lines = differences.compare(history, found.last_good, found.first_bad).lines(may_read=may_read)
        patch = list(islice(lines, _PATCH_LINES + 1))
    text = "\n".join(each[:_PATCH_LINE_LIMIT] for each in patch[:_PATCH_LINES])
    is_cut = len(patch) > _PATCH_LINES or len(text) > _PATCH_LIMIT
    return [*story, "The change:", text[:_PATCH_LIMIT] + "\n[cut]" * is_cut] if patch else story
