"""Brings some files back from a checkpoint, and leaves all else as it is."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from agentrewind._environment.files import changes, partial
from agentrewind._environment.files.files import Files
from agentrewind._environment.files.goal import Goal
from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.rights import Rights
from agentrewind._environment.files.tree import is_directory, join
from agentrewind._errors import RewindError
from agentrewind._run.facts import describe
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.past_files import files_at
from agentrewind._store.objects import Ref
from agentrewind._store.records import Facts


class Copy(NamedTuple):
    path: str
    facts: Facts
    replaced: list[str]
    others: int
    """How many paths in that directory the checkpoint does not have."""


def goal(
    history: History, files: Files, present: Ref, past: Ref, number: int, paths: Sequence[str], *, undoes: bool
) -> Goal:
    """For a person's restore, which `rewind` carries out."""
    now, then = _named(history, files, present, "now"), _named(history, files, past, f"at checkpoint {number}")
    located = [history.locate(path) for path in paths]
    wanted = partial.restored(now, then, located, files.contents, undoes=undoes).save(history.store.objects)
    return replace(files.goal(present, wanted, (), ()), is_partial=True)


def for_model(run: LiveRun, number: int) -> NamedFiles:
    """Without what has been excluded or protected since."""
    return replace(files_at(run.history, number), also_excluded=run.environment.files.rules)


def copy(run: LiveRun, number: int, path: bytes, to: str) -> Copy:
    """The agent's own write, like any tool's. It replaces nothing that the last checkpoint lacks."""
    files, history = run.environment.files, run.history
    with run.working():
        state, present = run.observe()
        run.commit(state)
        now, then, target = _named(history, files, present, "now"), for_model(run, number), history.locate(to)
        name = os.path.basename(path)
        if is_directory(then.require(path)):
            goes_inside = to.endswith("/") and os.path.basename(target) != name
        else:
            goes_inside = to.endswith("/") or is_directory(now.find(target))
        target = join(target, name) if goes_inside and path != history.locate(".") else target
        wanted = partial.copied(now, then, path, target, files.contents, Rights.of_agent(run.sandbox))
        try:
            writes = run.environment.plan_files(present, goal := Goal(wanted, is_partial=True))
            saved = files.load(history.checkpoints[history.head or 0].files).workspace
            replaced = {each: old for each, old, _ in writes.files[0].changes if old and not is_directory(old)}
            for each, old in replaced.items():
                if getattr(files.trees.lookup(saved, each), "ref", None) != old.ref:
                    raise RewindError(
                        f"{files.label(each)} has changed since the last checkpoint, and that would be lost. "
                        "Ask again in your next step, or copy to another path."
                    )
            run.environment.restore(writes, lambda: None)
        finally:
            files.release()
        run.commit(run.observe()[0])
        extra = changes.visible(files.trees, files.trees.diff(then.require(path), now.find(target)))
        others = sum(change.old is None and bool(change.path) for change in extra)
        return Copy(files.label(target), describe(files, goal, writes, ()).facts, files.names(replaced), others)


def _named(history: History, files: Files, ref: Ref, when: str) -> NamedFiles:
    return NamedFiles(files.trees, files.load(ref), when, history.label)
