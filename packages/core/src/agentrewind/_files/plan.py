"""Decides which paths a restore touches, and proves beforehand that it can."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentrewind._errors import RewindError
from agentrewind._files.tree import DIRECTORY, Change, Entry, Trees, ancestors, is_directory, is_uncaptured, parent
from agentrewind._sandbox.rules import Rules
from agentrewind._sandbox.scan import EXCLUDED
from agentrewind._sandbox.write import Writer
from agentrewind._text import shown, size

_BLOCK = 4096


@dataclass
class Plan:
    """The way from the tree `present` to the tree `goal` under one root."""

    location: bytes
    present: Entry | None
    goal: Entry | None
    fresh: bool
    """Stamp what is restored with the present time."""
    changes: list[Change] = field(default_factory=list)
    """Sorted by path, so a directory comes before its contents."""
    links: dict[bytes, bytes] = field(default_factory=dict)
    """Paths to make as hard links, each to a path that is in place by then."""
    left: dict[bytes, str] = field(default_factory=dict)
    """Paths that differ and stay as they are, and why."""

    def directories(self) -> list[bytes]:
        """Those in which a name changes."""
        renaming = (c.path for c in self.changes if c.path and not (is_directory(c.old) and is_directory(c.new)))
        return sorted(set(map(parent, renaming)))

    def touched(self) -> list[bytes]:
        return [b"", *(change.path for change in self.changes)]


def make_plan(trees: Trees, plan: Plan, rules: Iterable[Rules]) -> Plan:
    """Fill in `plan`. A path is touched only if it is covered on both sides."""
    rules = [each for each in rules if each]
    staying: dict[bytes, bytes] = {}

    def leave(change: Change) -> bool:
        path, *entries = change
        reason = next((entry.kind for entry in entries if entry and is_uncaptured(entry)), None)
        if not reason and path and any(r.match(path, is_directory(e)) for r in rules for e in entries if e):
            reason = EXCLUDED
        if reason and reason != EXCLUDED:
            plan.left[path] = reason
        if reason and change.old:
            staying.update(dict.fromkeys(ancestors(path), path))
        return bool(reason)

    changes = []
    for change in sorted(trees.diff(plan.present, plan.goal, leave), key=lambda change: change.path):
        if change.path not in staying or is_directory(change.new):
            changes.append(change)
        elif change.new:
            raise RewindError(
                f"{shown(change.path)} must become a file again, but it holds {shown(staying[change.path])}, "
                "which is not saved and would be lost. Move that away, then rewind again."
            )
    return choose_writes(trees, plan, changes)


def choose_writes(trees: Trees, plan: Plan, changes: list[Change]) -> Plan:
    """Drop the changes that need no work, and rebuild hard-link groups around the inodes that can stay."""
    changing = {change.path for change in changes}
    holders: dict[tuple[object, ...], bytes] = {}
    claimed: set[bytes] = set()

    def state(entry: Entry | None) -> Entry | None:
        if entry is None:
            return None
        ref = b"" if entry.kind == DIRECTORY else entry.ref
        return entry._replace(link=None, ref=ref, mtime=0 if plan.fresh else entry.mtime)

    for change in changes:
        path, old, new = change
        same = state(old) == state(new)
        if new is None or new.kind == DIRECTORY:
            if not same:
                plan.changes.append(change)
            continue
        group = (new.link or path, state(new))
        if new.link and new.link not in changing and trees.lookup(plan.present, new.link) == new:
            holders.setdefault(group, new.link)
        inode = old.link if old and old.link else path
        if group in holders:
            if not (same and old and old.link == new.link and inode in claimed):
                plan.links[path] = holders[group]
                plan.changes.append(change)
            continue
        holders[group] = path
        if same and inode in changing and inode not in claimed:
            claimed.add(inode)
        else:
            plan.changes.append(change)
    return plan


def require_access(trees: Trees, plan: Plan) -> None:
    writer = Writer(plan.location)
    for path in plan.directories():
        if is_directory(trees.lookup(plan.present, path)) and (obstacle := writer.obstacle(path)):
            raise RewindError(
                f"{shown(os.path.join(plan.location, path))} {obstacle}. Make it writable, or exclude it."
            )
    for path, old, new in plan.changes:
        if is_directory(old) and not is_directory(new) and os.path.ismount(os.path.join(plan.location, path)):
            raise RewindError(f"{shown(path)} must go, but it is a mount point. Unmount it, or exclude it.")


def require_space(plan: Plan, stored: dict[bytes, int]) -> None:
    """`stored` is what each path to write takes on disk. What goes first makes room for what comes after."""
    used = -sum(old.size for _, old, new in plan.changes if old and not new and not old.link)
    peak = 0
    for path, old, _ in plan.changes:
        if path in stored:
            used += -(-stored[path] // _BLOCK) * _BLOCK
            peak = max(peak, used)
            used -= old.size if old and not old.link else 0
    if peak and peak > (free := Writer(plan.location).free_bytes()):
        raise RewindError(
            f"The rewind needs {size(peak)} on the disk of {shown(plan.location)}, and {size(free)} is free. "
            "Free some space, then rewind again."
        )
