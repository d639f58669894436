"""Replicas push records from different directories. This rewrites them all for one."""

import os
from contextlib import closing
from dataclasses import replace
from functools import cache

from agentrewind._environment.files import git_outside
from agentrewind._mirror import sound_records
from agentrewind._mirror.heads import WholeChain
from agentrewind._run.copies.rebasing import Rebasing
from agentrewind._sandbox.guest.read import Source
from agentrewind._sandbox.workspace import reach
from agentrewind._store.records import CheckpointRecord, MarkRecord
from agentrewind._store.state import RunState
from agentrewind._store.store import Store


class Homes:
    def __init__(self, store: Store, chain: WholeChain, directory: str | None, *, is_ours: bool) -> None:
        """`directory` is None in a sandbox, whose paths are the same for all. Unless it `is_ours`, it is not read."""
        self._worktree = cache(lambda: _worktree_of(directory) if directory and is_ours else None)
        self._store, self._chain, self._directory = store, chain, directory
        self._rebasings: dict[str | None, Rebasing] = {}

    @property
    def warnings(self) -> list[str]:
        return [warning for each in self._rebasings.values() for warning in each.warnings]

    def checkpoint(self, record: CheckpointRecord) -> CheckpointRecord:
        return self._from(self._chain.states[record.KIND, record.id]).checkpoint(record)

    def mark(self, record: MarkRecord) -> MarkRecord:
        # A key that is not the mark's own id tells nothing of where it was made.
        return self._from(self._chain.states.get((record.KIND, record.id), self._chain.head.state)).mark(record)

    def state(self, state: RunState) -> RunState:
        rebasing, shell = self._from(self._chain.head.state), state.shell
        if shell and self._directory:
            shell = replace(shell, changes=rebasing.shell(shell.changes), holder=None)
        files = state.files and rebasing.files(state.files)
        return replace(state, files=files, foreign=rebasing.spans(state.foreign), shell=shell)

    def _from(self, state: bytes) -> Rebasing:
        old = self._directory and sound_records.directory_of(state)
        # In the same place no path is rewritten, but a mirror still cannot name a root outside it.
        old = None if old == self._directory else old
        if old not in self._rebasings:
            self._rebasings[old] = Rebasing(
                self._store, old, self._directory or "", is_here=False, is_copy=False, own_worktree=self._worktree
            )
        return self._rebasings[old]


def _worktree_of(directory: str) -> bytes | None:
    if not os.path.isdir(directory):
        return None
    with closing(reach(directory)) as sandbox, closing(sandbox.load_in_helper(Source, sandbox.root)) as source:
        return git_outside.find(sandbox.root, source)
