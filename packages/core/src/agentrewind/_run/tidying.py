"""Takes back what the checks wrote in a git repository, so that a patch made from it has the agent's work alone."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache
from shlex import quote

from agentrewind._environment.files import changes, git, git_outside, partial
from agentrewind._environment.files.goal import Goal
from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.snapshot import WORKSPACE
from agentrewind._environment.files.tree import PathChange, ancestors, is_directory, is_within, join
from agentrewind._environment.processes import commands
from agentrewind._errors import RewindError
from agentrewind._plugins import warn
from agentrewind._run.live import LiveRun
from agentrewind._run.tolerance import tolerated
from agentrewind._sandbox.guest import sqlite
from agentrewind._sandbox.guest.command import Command
from agentrewind._sandbox.sandbox import Sandbox
from agentrewind._store.objects import Ref
from agentrewind._text import some

_LABEL = "what the checks wrote"
_SECONDS_FOR_GIT = 120
# Linux takes 128 KB in one argument.
_MOST_BYTES = 100_000


class Tidying:
    """Make one just before the checks."""

    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._before: Ref | None = None
        with tolerated(run, "The files could not be saved before the checks"), run.working():
            self._before = self._observe()
            self._jobs = [each for each in run.activity.alive if not each.tag]
            self._stillness = run.activity.processes.stillness(self._jobs)

    def take_back(self) -> str | None:
        """Returns a sentence for the model, if there was anything."""
        run, taken = self._run, list[bytes]()
        with (
            tolerated(run, "What changed during the checks was not taken back, and may be in the patch"),
            run.working(),
        ):
            taken += self._take_back()
            # That may have stopped hiding more.
            if any(os.path.basename(path) == b".gitignore" for path in taken):
                taken += self._take_back()
        return _remark(run.environment.files.names(taken)) if taken else None

    def _take_back(self) -> list[bytes]:
        if not self._before:
            return []
        run, files, present = self._run, self._run.environment.files, self._observe()
        then, now = (NamedFiles(files.trees, files.load(ref), "", run.history.label) for ref in (self._before, present))
        changed = changes.between(files.trees, then.snapshot, now.snapshot)
        leaves = {each.path: each for each in changed if any(side and not is_directory(side) for side in each[1:])}
        # Git refuses to be asked about a path below what is now a file or a link.
        outermost = [path for path in leaves if leaves.keys().isdisjoint(ancestors(path))]
        repositories = self._by_repository(then, now, outermost)
        in_patch = {top: _unignored(run.sandbox, top, paths) for top, paths in repositories.items()}
        if not (paths := [path for each in in_patch.values() for path in each]):
            return []
        gits = [join(top, b".git") for top, each in in_patch.items() if each]
        if _head_has_moved(gits, leaves, then, now):
            raise RewindError("Git's HEAD has moved meanwhile.")
        if self._jobs and (not self._stillness or self._stillness != run.activity.processes.stillness(self._jobs)):
            raise RewindError("It may be the work of the agent's background processes.")
        indexes = [*{join(each, b"index") for each in gits}.intersection(leaves)]
        try:
            while paths:
                goal = partial.restored(now, then, [*_whole(paths, leaves), *indexes], files.contents, undoes=False)
                writes = run.environment.plan_files(present, Goal(goal, is_partial=True))
                # It may be one file of a server's database, whose others must not go back without it.
                busy = {_below(in_patch, path) for usage in writes.usages for path in usage.spared}
                if paths == (free := [path for path in paths if _below(in_patch, path) not in busy]):
                    # First, as someone may have been editing meanwhile.
                    saved, records = run.aside(run.state, _LABEL)
                    run.commit(run.state, *records, durable=True)
                    run.environment.restore(writes, lambda: None)
                    warn(run.name, f"{_remark(files.names(paths))} Checkpoint {saved.id} has it.")
                    break
                paths = free
                files.release()
        finally:
            files.release()
        self._observe()
        return paths

    def _observe(self) -> Ref:
        state, files = self._run.observe()
        self._run.commit(state)
        return files

    def _by_repository(self, then: NamedFiles, now: NamedFiles, paths: Sequence[bytes]) -> dict[bytes, list[bytes]]:
        """Of the repository that the agent works in, or else of those below it. None inside another counts.

        One that the checks have made is no repository yet, and its `.git` is a path like any other. A submodule
        or a worktree that they have checked out is one, as git has it on record.
        """
        workdir, found = self._run.history.locate("."), defaultdict(list)

        @cache
        def is_repository(directory: bytes) -> bool:
            old, new = (git.dot_git(side.trees, side.snapshot.workspace, directory) for side in (then, now))
            return bool(old or (new and not is_directory(new)))

        def repositories(directories: Iterable[bytes]) -> list[bytes]:
            return list(filter(is_repository, directories))

        own = repositories([workdir, *ancestors(workdir)])[:1]
        if not own and self._run.sandbox.is_local and _is_in_repository(self._run.workspace):
            own = [workdir]
        for path in dict.fromkeys(map(_git_or_itself, paths)):
            around = repositories(ancestors(path))
            if os.path.basename(path) == b".git" and os.path.dirname(path) in (*around, *own):
                continue
            if own and is_within(path, own[0]) and all(is_within(own[0], each) for each in around):
                found[own[0]].append(path)
            elif not own and len(around) == 1 and is_within(path, workdir):
                found[around[0]].append(path)
        return found


def _git_or_itself(path: bytes) -> bytes:
    return next((each for each in reversed([*ancestors(path)]) if os.path.basename(each) == b".git"), path)


def _head_has_moved(gits: Iterable[bytes], changed: Iterable[bytes], then: NamedFiles, now: NamedFiles) -> bool:
    """A workspace that is a linked worktree, or below its repository's top, has git's files in a root of their own."""
    inside = {join(git, name) for git in gits for name in (b"HEAD", b"logs/HEAD")}
    outside = (
        change
        for root in now.snapshot.trees.keys() - {WORKSPACE}
        for change in now.trees.diff(then.snapshot.trees.get(root), now.snapshot.trees[root])
    )
    return not inside.isdisjoint(changed) or any(os.path.basename(each.path) == b"HEAD" for each in outside)


def _whole(paths: Sequence[bytes], changed: Mapping[bytes, PathChange]) -> list[bytes]:
    """With what must go back beside them even if git ignores it: a log's database, and a renamed file's old name."""
    mains = (main for main in map(sqlite.main_file, paths) if main in changed)
    added = {new.ref for path in paths if path in changed and (new := changed[path].new) and new.size}
    renamed = (path for path, old, new in changed.values() if old and not new and old.ref in added)
    return list(dict.fromkeys([*paths, *mains, *renamed]))


def _remark(names: list[str]) -> str:
    return f"What the checks wrote was taken back, to keep it out of the patch: {some(names, 5)}."


def _below(tops: Container[bytes], path: bytes) -> bytes:
    """The entry at its repository's top that holds a path."""
    return next((each for each in (path, *ancestors(path)) if os.path.dirname(each) in tops), path)


def _is_in_repository(directory: str) -> bool:
    return git_outside.top_of(os.fsencode(os.path.dirname(directory))) is not None


def _unignored(sandbox: Sandbox, top: bytes, paths: Sequence[bytes]) -> list[bytes]:
    """Git goes by the patterns, and so also knows of the files that have been deleted."""
    names = {b"./" + path[len(top) :].lstrip(b"/"): path for path in paths}
    where, words, size = quote(os.fsdecode(os.path.join(sandbox.root, top))), list[list[str]](), _MOST_BYTES
    for name in names:
        word = quote(os.fsdecode(name))
        if (size := size + len(os.fsencode(word)) + 1) > _MOST_BYTES:
            words.append([])
            size = len(os.fsencode(word))
        words[-1].append(word)
    ignored: set[bytes] = set()
    for batch in words:
        script = f"cd {where} && printf '%s\\0' {' '.join(batch)} | git check-ignore -z --stdin 2>/dev/null"
        try:
            started = sandbox.load(Command, script, "/", None, dict(sandbox.variables), True)
        except commands.NOT_STARTED as error:
            raise RewindError(f"Git could not be started: {error}.") from error
        with closing(started):
            if commands.wait(started.wait, _SECONDS_FOR_GIT) not in (0, 1):
                raise RewindError("Git could not say which files it ignores.")
            ignored.update(started.raw_output().split(b"\0"))
    return [path for name, path in names.items() if name not in ignored]
