"""Finds a named path in a snapshot, or says why it cannot be had."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentrewind._environment.files.snapshot import Snapshot
from agentrewind._environment.files.tree import (
    SYMLINK,
    Entry,
    Trees,
    ancestors,
    is_directory,
    is_uncaptured,
    join,
)
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.rules import Rule, Rules
from agentrewind._sandbox.guest.scan import EXCLUDED
from agentrewind._text import shown


@dataclass
class NamedFiles:
    trees: Trees
    snapshot: Snapshot
    when: str
    """As in "at checkpoint 3"."""
    label: Callable[[bytes], str]
    also_excluded: Sequence[Rule] = ()

    def __post_init__(self) -> None:
        self._rules = Rules(self.snapshot.rules), Rules(self.also_excluded)

    def find(self, path: bytes) -> Entry | None:
        """None only if it is known to be absent."""
        lookup, root = self.trees.lookup, self.snapshot.workspace
        for each in reversed([path, *ancestors(path)]):
            entry, name = lookup(root, each), self.label(each)
            if self._is_excluded(each, is_directory(entry) if entry else each != path, entry):
                raise RewindError(f"{name} is excluded or protected, so checkpoints do not cover it.")
            if entry and is_uncaptured(entry):
                raise RewindError(f"{name} could not be saved {self.when} ({entry.kind}).")
            if entry and each != path and not is_directory(entry):
                raise RewindError(f"{self.describe(each, entry)}, so nothing is saved below it.")
        return entry

    def require(self, path: bytes) -> Entry:
        if entry := self.find(path):
            return entry
        nearest = next((each for each in ancestors(path) if self.trees.lookup(self.snapshot.workspace, each)), b"")
        raise RewindError(
            f"There is no {self.label(path)} {self.when}. List {self.label(nearest)}, or try another checkpoint."
        )

    def children(self, path: bytes, directory: Entry) -> Iterator[tuple[bytes, Entry]]:
        """By name, without those that are excluded."""
        for name, entry in sorted(self.trees.listing(directory).items()):
            if not self._is_excluded(join(path, name), is_directory(entry), entry):
                yield name, entry

    def describe(self, path: bytes, entry: Entry) -> str:
        if entry.kind != SYMLINK:
            return f"{self.label(path)} is a {'directory' if is_directory(entry) else 'file'} {self.when}"
        return f"{self.label(path)} is a symlink to {self.target(entry)} {self.when}, which is not followed"

    def target(self, link: Entry) -> str:
        return shown(self.trees.objects.get(link.ref))

    def _is_excluded(self, path: bytes, as_directory: bool, entry: Entry | None) -> bool:
        is_matched = bool(path) and any(rules.match(path, as_directory) for rules in self._rules)
        return is_matched or (entry is not None and entry.kind == EXCLUDED)
