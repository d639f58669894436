"""Decides which paths a restore touches, and proves beforehand that it can."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from agentrewind._environment.files.tree import (
    DIRECTORY,
    Entry,
    PathChange,
    Trees,
    ancestors,
    is_directory,
    is_uncaptured,
    parent,
)
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.rules import Rules
from agentrewind._sandbox.guest.scan import EXCLUDED
from agentrewind._sandbox.guest.write import TEMPORARY, Site, Writer
from agentrewind._sandbox.sandbox import later
from agentrewind._text import shown, size

_BLOCK = 4096


@dataclass
class Plan:
    """The way from the tree `present` to the tree `goal` under one root."""

    location: bytes
    present: Entry | None
    goal: Entry | None
    fresh: bool
    """A time alone is no difference, and what is written gets its time from `times`."""
    knows_attributes: bool = True
    """If the goal does not, each path keeps those that it has."""
    changes: list[PathChange] = field(default_factory=list)
    """Sorted by path, so a directory comes before its contents."""
    links: dict[bytes, bytes] = field(default_factory=dict)
    """Paths to make as hard links, each to a path that is in place by then."""
    left: dict[bytes, str] = field(default_factory=dict)
    """Paths that differ and stay as they are, and why."""
    in_place: set[bytes] = field(default_factory=set)
    """Files that must keep their inode."""
    times: dict[bytes, int] = field(default_factory=dict)
    """Also of files that need nothing else."""
    site: Site | None = None
    """If it has been looked at already."""

    def directories(self) -> list[bytes]:
        """Those in which a name changes."""
        renaming = (c.path for c in self.changes if c.path and not (is_directory(c.old) and is_directory(c.new)))
        return sorted(set(map(parent, renaming)))

    def touched(self) -> list[bytes]:
        return [b"", *(change.path for change in self.changes), *self.times]


def make_plan(trees: Trees, plan: Plan, rules: Iterable[Rules], spared: Mapping[bytes, str]) -> Plan:
    """Fill in `plan`. A path is touched only if it is covered on both sides. `spared` has the reason for each."""
    rules = [each for each in rules if each]
    staying: dict[bytes, bytes] = {}
    displacing: list[PathChange] = []

    def is_excluded(path: bytes, entry: Entry) -> bool:
        return entry.kind == EXCLUDED or (bool(path) and any(r.match(path, is_directory(entry)) for r in rules))

    def leave(change: PathChange) -> bool:
        path, old, new = change
        entries = [entry for entry in (old, new) if entry]
        excluded = [is_excluded(path, entry) for entry in entries]
        reason = next((entry.kind for entry in entries if is_uncaptured(entry)), EXCLUDED if any(excluded) else None)
        if not (reason := reason or spared.get(path)):
            return False
        if not all(excluded):
            if old and not is_uncaptured(old) and not is_directory(old) and excluded == [False, True]:
                # A pattern for directories does not cover the file that took the place of one.
                displacing.append(PathChange(path, old, None))
                return True
            plan.left[path] = reason
        if old:
            staying.update(dict.fromkeys(ancestors(path), path))
        return True

    # A snapshot of an interrupted restore may hold its temporary file, which is never written again.
    changes = [
        change._replace(new=None) if os.path.basename(change.path) == TEMPORARY else change
        for change in trees.diff(plan.present, plan.goal, leave)
    ]
    changes += displacing
    if not plan.knows_attributes:
        changes = [
            PathChange(
                path, old, new._replace(attributes=old.attributes) if old and new and old.kind == new.kind else new
            )
            for path, old, new in changes
        ]
    for path, _, new in changes:
        if path in staying and new and not is_directory(new):
            raise RewindError(
                f"{shown(path)} must become a file again, but it holds {shown(staying[path])}, "
                "which is not saved or is in use, and would be lost. Move that away, then rewind again."
            )
    possible = (change for change in changes if change.path not in staying or change.new)
    return _choose_writes(trees, plan, sorted(possible, key=lambda change: change.path))


def _choose_writes(trees: Trees, plan: Plan, changes: list[PathChange]) -> Plan:
    """Drop the changes that need no work, and rebuild hard-link groups around the inodes that can stay."""
    changing = {change.path for change in changes}
    holders: dict[tuple[bytes, Entry | None], bytes] = {}
    """For each inode of the goal, a path that has it."""
    claims: dict[bytes, tuple[bytes, Entry | None]] = {}
    """For an inode of the present, the one of the goal that it becomes."""

    def state(entry: Entry | None) -> Entry | None:
        if entry is None:
            return None
        ref = b"" if entry.kind == DIRECTORY else entry.ref
        return entry._replace(link=None, ref=ref, mtime=0 if plan.fresh else entry.mtime)

    def stays(path: bytes, old: Entry | None, new: Entry | None) -> bool:
        wanted = state(new)
        if new is None or new.kind == DIRECTORY:
            return state(old) == wanted
        group = (new.link or path, wanted)
        if new.link and new.link not in changing and trees.lookup(plan.present, new.link) == new:
            holders.setdefault(group, new.link)
            claims.setdefault(new.link, group)
        if old is None or state(old) != wanted:
            return False
        inode = old.link or path
        if group not in holders and inode in changing and inode not in claims:
            holders[group], claims[inode] = path, group
        return claims.get(inode) == group

    # Every inode that stays is known before any path is given a new one.
    plan.changes = [change for change in changes if not stays(*change)]
    for path, _, new in plan.changes:
        if new and new.link and (holder := holders.setdefault((new.link, state(new)), path)) != path:
            plan.links[path] = holder
    return plan


def look_at_site(trees: Trees, plan: Plan, writer: Writer) -> Callable[[], Site]:
    directories = [path for path in plan.directories() if is_directory(trees.lookup(plan.present, path))]
    going = [path for path, old, new in plan.changes if is_directory(old) and not is_directory(new)]
    return later(writer.site, directories, going)


def require_access(plan: Plan, site: Site) -> None:
    for path, obstacle in site.obstacles.items():
        raise RewindError(f"{shown(os.path.join(plan.location, path))} {obstacle}. Make it writable, or exclude it.")
    for path in site.mount_points:
        raise RewindError(f"{shown(path)} must go, but it is a mount point. Unmount it, or exclude it.")


def require_space(plan: Plan, stored: dict[bytes, int], site: Site) -> None:
    """`stored` is what each path to write takes on disk. What goes first makes room for what comes after."""
    used = -sum(old.size for _, old, new in plan.changes if old and not new and not old.link)
    peak = 0
    for path, old, _ in plan.changes:
        if path in stored:
            used += -(-stored[path] // _BLOCK) * _BLOCK
            peak = max(peak, used)
            used -= old.size if old and not old.link else 0
    if peak > (free := site.free_bytes):
        raise RewindError(
            f"The rewind needs {size(peak)} on the disk of {shown(plan.location)}, and {size(free)} is free. "
            "Free some space, then rewind again."
        )
