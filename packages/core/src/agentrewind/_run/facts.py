"""What a rewind does, in the words that its record keeps."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from agentrewind._environment.environment import Writes
from agentrewind._environment.files import changes, git, interrupted
from agentrewind._environment.files.files import Files
from agentrewind._environment.files.goal import Goal
from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import PathChange
from agentrewind._errors import DamagedStore
from agentrewind._run.history import History
from agentrewind._sandbox.guest.write import TEMPORARY
from agentrewind._store.objects import Ref
from agentrewind._store.records import (
    CheckpointRecord,
    Facts,
    Listed,
    Said,
    Span,
)
from agentrewind._text import shown

_NAMES_LISTED = 30


@dataclass(frozen=True)
class Plan:
    """A value. A dry run prints it, and the memory is written from its facts."""

    goal: Goal
    writes: Writes
    changes: Sequence[PathChange]
    facts: Facts


def with_what_is_carried(
    history: History, target: int, present: CheckpointRecord, facts: Facts, withdrawn: Collection[str]
) -> Facts:
    """From the abandoned steps: what people said that the target has not heard, and the last check that failed."""
    abandoned = [each.summary for each in (*history.abandoned_by(target), present)]
    heard = {said.id for each in history.lineage(target) for said in each.summary.said}.union(withdrawn)
    later: dict[str, Said] = {said.id: said for each in abandoned for said in each.said if said.id not in heard}
    checks = next((each.checks for each in reversed(abandoned) if each.checks), None)
    failed = f"`{checks.failed}`: {checks.detail}" if checks and checks.failed else None
    return replace(facts, said=tuple(later.values()), failed_check=failed)


def describe(files: Files, goal: Goal, writes: Writes, lost: Sequence[str]) -> Plan:
    workspace, busy = writes.files[0], writes.usages[0].busy
    visible = list(changes.visible(files.trees, workspace.changes))
    left = {path: reason for path, reason in workspace.left.items() if reason not in busy.values()}
    torn = [change.path for change in visible if change.path in goal.snapshot.unsettled]
    reverted, removed = _fates(files, writes, [change.path for change in visible])
    facts = Facts(
        reverted=reverted,
        removed=removed,
        parts=listed([change.part.name for change in writes.parts]),
        kept=listed(files.names(goal.kept)),
        unmatched=listed([shown(item) for item in goal.unmatched]),
        foreign=listed(files.names(goal.foreign)),
        left=listed([f"{files.label(path)} ({reason})" for path, reason in sorted(left.items())]),
        in_use=listed([f"{files.label(path)} ({reason})" for path, reason in sorted(busy.items())]),
        torn=listed(files.names(torn)),
        lost=listed(lost),
        remarks=(*goal.notes, *writes.remarks)[:_NAMES_LISTED],
    )
    return Plan(goal, writes, visible, facts)


def listed(names: Sequence[str]) -> Listed | None:
    return Listed(tuple(names[:_NAMES_LISTED]), len(names)) if names else None


def lost_work(files: Files, history: History, present: Ref, goal: Goal, spans: Sequence[Span]) -> list[str]:
    """People's commits and files that a person's rewind takes back. With no agent, all files would be on the list."""
    commits: list[str] = []
    paths: list[bytes] = []
    for span in spans:
        # Looking back over the abandoned steps must not stand in the way of leaving them.
        with suppress(DamagedStore):
            made, edited = files.work_lost(present, goal.snapshot, span)
            commits += made
            paths += edited if history.run.settings.harness else []
    return [*commits, *files.names(paths)]


def after_completion(files: Files, planned: Facts, before: Snapshot, goal: Snapshot, rest: Writes) -> Facts:
    """For a rewind that a crash cut short, of which `rest` is still to do."""
    now = describe(files, Goal(goal), rest, ())
    named = [name for each in (planned.reverted, planned.removed) if each for name in each.first]
    done = interrupted.already_restored(files.trees, before, rest.files[0])
    paths = [path for path, is_as_wanted in done.items() if is_as_wanted or files.label(path) in named]
    paths += [each.path for each in now.changes if os.path.basename(each.path) != TEMPORARY]
    reverted, removed = _fates(files, rest, [*paths, *[b".git"] * (".git" in named)])
    return replace(planned, reverted=reverted, removed=removed, left=now.facts.left, in_use=now.facts.in_use)


def _fates(files: Files, writes: Writes, paths: Sequence[bytes]) -> tuple[Listed | None, Listed | None]:
    """Those that are put back, and those that are removed. A git directory counts once, even one that is outside."""
    workspace, *outside = writes.files
    unique = {git.directory_of(path) or path for path in paths}
    gone = {path for path in unique if not files.trees.lookup(workspace.goal, path)}
    if outside and not git.dot_git(files.trees, workspace.present):
        gone.discard(b".git")
    unique.update(b".git" for plan in outside if any(changes.visible(files.trees, plan.changes)))
    return listed(files.names(unique - gone)), listed(files.names(gone))
