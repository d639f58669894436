"""The built-in stall signals. Each reports something that happened, and none predicts."""

import re
from collections.abc import Sequence
from itertools import takewhile

from agentrewind._hooks import Action, Stall, Step
from agentrewind._text import clip
from agentrewind._turn.tools import LIST

_REPEATS = 3
_WINDOW = 12
_WAITING = re.compile(
    r"(?<![a-z])(sleep|wait|poll|watch|status|tail|logs|health|healthz|ready|isready|ps|pgrep|jobs)(?![a-z.])", re.I
)


def find(steps: Sequence[Step]) -> list[Stall]:
    """The strongest evidence comes first."""
    signals = _regression, _same_check, _same_action, _files_flip
    return [stall for signal in signals if (stall := signal(steps))]


def _files_flip(steps: Sequence[Step]) -> Stall | None:
    recent = _this_attempt(steps)
    for path, (old, new) in steps[-1].versions.items():
        edits = [step for step in recent if path in step.versions][:_REPEATS]
        if old == new or [list(step.versions[path]) for step in edits] != [[old, new], [new, old], [old, new]]:
            continue
        # Test runners' caches flip in any healthy run, but then other files change in between.
        name = path.rpartition("/")[2]
        by_name = all(any(name in action.arguments for action in step.actions) for step in edits)
        between = [step for step in recent if step.checkpoint > edits[-1].checkpoint and step not in edits]
        alone = all(step.versions.keys() == edits[0].versions.keys() for step in edits) and not any(
            step.changed_count for step in between
        )
        if (by_name or alone) and edits[-1].parent is not None:
            return Stall(f"{clip(path, 80)} has flipped between the same two states three times", edits[-1].parent)
    return None


def _same_action(steps: Sequence[Step]) -> Stall | None:
    recent = _this_attempt(steps)
    for action in steps[-1].actions:
        if action.tool == LIST or _waits(action):
            continue
        repeats = _repeats(action, recent)
        if len(repeats) == _REPEATS and repeats[-1].parent is not None:
            call = f"{action.tool}({clip(action.arguments, 80)})"
            return Stall(f"{call} has given the same result three times", repeats[-1].parent)
    return None


def _same_check(steps: Sequence[Step]) -> Stall | None:
    if not (failed := steps[-1].failed):
        return None
    attempt = takewhile(lambda step: not step.after_rewind, reversed(steps))
    submissions = (step for step in attempt if step.failed or step.passed)
    streak = list(takewhile(lambda step: step.failed == failed, submissions))
    if len(streak) != 2:
        return None
    return Stall(f"the check `{clip(failed, 80)}` has failed again", streak[-1].checkpoint)


def _regression(steps: Sequence[Step]) -> Stall | None:
    if not (failed := steps[-1].failed):
        return None
    now = steps[-1]

    def reached_it(step: Step) -> bool:
        return failed in (*step.passed, step.failed) or (step.passed == now.passed and step.progress > now.progress)

    last = next(filter(reached_it, reversed(steps[:-1])), None)
    if last is None or last.failed == failed:
        return None
    return Stall(
        f"the check `{clip(failed, 80)}` passed at checkpoint {last.checkpoint} and fails now", last.checkpoint
    )


def _this_attempt(steps: Sequence[Step]) -> list[Step]:
    """The last few steps, newest first."""
    return list(takewhile(lambda step: not step.after_rewind, reversed(steps[-_WINDOW:])))


def _repeats(action: Action, recent: list[Step]) -> list[Step]:
    """The steps in which it gave this result, back to anything that gave it a reason to differ."""
    found = []
    for step in recent:
        same = [each for each in step.actions if each.call_digest == action.call_digest]
        others = len(step.actions) - len(same)
        if any(map(_waits, step.actions)) or any(each.result_digest != action.result_digest for each in same):
            break
        if step.changed_count and (others or not (same and action.failed)):
            break
        if not step.actions and not step.failed:
            break  # The user spoke.
        if same:
            found.append(step)
    return found


def _waits(action: Action) -> bool:
    """Polling repeats itself by design. An empty command is how some terminals are polled."""
    return bool(_WAITING.search(f"{action.tool} {action.arguments}")) or (not action.arguments and not action.failed)
