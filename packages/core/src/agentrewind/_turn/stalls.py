"""The built-in stall signals. Each reports something that happened, and none predicts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from agentrewind._hooks import Action, Step
from agentrewind._text import clip
from agentrewind._turn.tools import LIST

_REPEATS = 3
_WINDOW = 12
_BY_PRODUCT = re.compile(
    r"(^|/)(__pycache__|\.\w+_cache|\.cache|\.hypothesis|\.nyc_output|\.gradle|\.npm|pytest-of-[^/]+)(/|$)"
    r"|(^|/)target/(debug/|release/|classes/|surefire-reports/|CACHEDIR|\.rust)|(^|/)\.coverage$|\.(pyc|o|tsbuildinfo)$"
)
_REPORTS_FAILURE = re.compile(
    r"\b(FAIL|FAILED|ERROR|Traceback|panicked)\b|\b[1-9]\d* (failed|failing|errors?)\b|\bfail [1-9]|Error\b[: ]"
    r"|\berror[:\[]|\bnpm (error|ERR!)|make\S*: \*\*\*|No such file|command not found|(?i:exit code):? [1-9]"
)


@dataclass(frozen=True)
class Finding:
    evidence: str
    checkpoint: int | None = None
    """The one to suggest: where what fails now was seen to work. The cause may precede any other."""
    is_regression: bool = False
    check: str | None = None
    """The check, or the criterion of one, that fails."""
    check_position: int | None = None
    """Where that check is in the configuration."""
    loop_start: int | None = None
    """The checkpoint before the steps that went round in a circle."""

    @property
    def target(self) -> int | None:
        """Where `on_stall: rewind` goes. Nobody chose that rewind, so it takes back no more than the loop."""
        return self.checkpoint if self.loop_start is None else self.loop_start


def find(steps: Sequence[Step]) -> list[Finding]:
    """The strongest evidence comes first."""
    signals = _regression, _same_check, _same_action, _files_flip
    return [stall for signal in signals if (stall := signal(steps))]


def _regression(steps: Sequence[Step]) -> Finding | None:
    if not (failed := steps[-1].failed):
        return None
    last = next((step for step in reversed(steps[:-1]) if step.failed == failed or _passed(step, steps[-1])), None)
    if last is None or last.failed == failed:
        return None
    evidence = f"the check `{clip(failed, 80)}` passed at checkpoint {last.checkpoint} and fails now"
    return Finding(evidence, last.checkpoint, is_regression=True, check=failed, check_position=len(steps[-1].passed))


def _same_check(steps: Sequence[Step]) -> Finding | None:
    if not (failed := steps[-1].failed):
        return None
    attempt = takewhile(lambda step: not step.after_rewind, reversed(steps))
    submissions = (step for step in attempt if step.failed or step.passed)
    if len(list(takewhile(lambda step: step.failed == failed, submissions))) != 2:
        return None
    good = next((step.checkpoint for step in reversed(steps) if _passed(step, steps[-1])), None)
    evidence = f"the check `{clip(failed, 80)}` has failed again"
    return Finding(evidence, good, is_regression=good is not None, check=failed, check_position=len(steps[-1].passed))


def _passed(step: Step, now: Step) -> bool:
    """Whether the step got past the check, or the criterion, that fails now."""
    went_further = step.passed == now.passed and step.progress > now.progress
    return step.failed != now.failed and (now.failed in step.passed or went_further)


def _same_action(steps: Sequence[Step]) -> Finding | None:
    recent = _this_attempt(steps)
    for action in steps[-1].actions:
        if action.tool == LIST or action.waiting:
            continue
        repeats = _repeats(action, recent)
        if len(repeats) == _REPEATS and (start := repeats[-1].parent) is not None:
            evidence = f"{action.tool}({clip(action.arguments, 80)}) has given the same result three times"
            if (good := _last_success(action, steps)) is not None:
                evidence += f", though it worked at checkpoint {good}"
            return Finding(evidence, good, good is not None, loop_start=start)
    return None


def _repeats(action: Action, recent: list[Step]) -> list[Step]:
    """The steps in which it gave this result, back to anything that gave it a reason to differ."""
    found, fails = [], _fails(action)
    for index, step in enumerate(recent):
        same = [each for each in step.actions if each.call_digest == action.call_digest]
        others = [each for each in step.actions if each not in same and each.tool != LIST]
        if any(each.result_digest != action.result_digest for each in same):
            break
        if not step.actions and not step.failed:
            break  # The user spoke.
        earlier = [each for before in recent[index + 1 :] for each in before.actions]
        if any(each.waiting == "pause" or _shows_movement(each, earlier, fails) for each in others):
            break
        # What a failing command writes by itself, such as a report, is no progress.
        if (_did_work(step) or (others and step.changed_count > len(step.changed))) and (
            others or not (same and fails)
        ):
            break
        if same:
            found.append(step)
    return found


def _shows_movement(other: Action, earlier: list[Action], repeat_fails: bool) -> bool:
    """A call that succeeds may be what turns the page, so anything new after it is progress.

    One that fails has moved nothing. Reading another file does not excuse it, but a known call's new result does.
    """
    results = {each.result_digest for each in earlier if each.call_digest == other.call_digest}
    return other.result_digest not in results and bool(results or not repeat_fails)


def _last_success(action: Action, steps: Sequence[Step]) -> int | None:
    """The checkpoint from which a call that fails now last succeeded."""
    if not _fails(action):
        return None
    for step in reversed(steps):
        # After another call's changes, it ran in a state that no checkpoint holds.
        for each in step.actions[:1] if _did_work(step) else step.actions:
            if each.call_digest == action.call_digest and not _fails(each):
                return step.parent
    return None


def _files_flip(steps: Sequence[Step]) -> Finding | None:
    recent = _this_attempt(steps)
    for path, (old, new) in steps[-1].versions.items():
        # A step without a call holds only a person's changes.
        edits = [step for step in recent if path in step.versions and step.actions][:_REPEATS]
        if old == new or [list(step.versions[path]) for step in edits] != [[old, new], [new, old], [old, new]]:
            continue
        # Generated files flip in any healthy run, but then other files change in between.
        name = path.rpartition("/")[2]
        by_name = all(any(name in action.arguments for action in step.actions) for step in edits)
        between = [step for step in recent if step.checkpoint > edits[-1].checkpoint and step not in edits]
        alone = all(step.versions.keys() == edits[0].versions.keys() for step in edits) and not any(
            map(_did_work, between)
        )
        if (by_name or (alone and not _BY_PRODUCT.search(path))) and (start := edits[-1].parent) is not None:
            return Finding(f"{clip(path, 80)} has flipped between the same two states three times", loop_start=start)
    return None


def _this_attempt(steps: Sequence[Step]) -> list[Step]:
    """The last few steps, newest first."""
    return list(takewhile(lambda step: not step.after_rewind, reversed(steps[-_WINDOW:])))


def _did_work(step: Step) -> bool:
    """Whether it changed more than the caches and build trees that running anything writes."""
    return not all(map(_BY_PRODUCT.search, step.changed))


def _fails(action: Action) -> bool:
    """A pipe to `tail` hides the exit code, and some harnesses never report it."""
    return action.failed or bool(_REPORTS_FAILURE.search(action.result))
