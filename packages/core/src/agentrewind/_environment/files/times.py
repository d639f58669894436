"""Chooses file times for a restore, so that no build tool takes stale output for fresh.

A source that changes gets a new time, which outdates whatever was built from it, wherever that is. An output gets its
old time, so that it overtakes no source. A file that may be either gets a new time, and so does every file that was
newer, in their old order. That is right whichever it is, at the price of some needless rebuilding.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cache, partial
from itertools import starmap
from typing import NamedTuple

from agentrewind._environment.files import makefiles
from agentrewind._environment.files.changes import captured
from agentrewind._environment.files.makefiles import Makefile
from agentrewind._environment.files.plan import Plan
from agentrewind._environment.files.tree import (
    DIRECTORY,
    FILE,
    Entry,
    Trees,
    ancestors,
    is_directory,
    is_uncaptured,
    is_within,
    join,
    parent,
)
from agentrewind._sandbox.guest.write import Writer
from agentrewind._store import blobs

_SECOND = 10**9
_STEP = 100
_OUTPUT_DIRECTORIES = (b".git", b"__pycache__", b"node_modules")
_OUTPUT_MARKERS = (b"CACHEDIR.TAG", b".rustc_info.json", b"pyvenv.cfg")
_OUTPUT_BESIDE = {b"target": b"pom.xml", b"build": b"setup.py"}
_OUTPUT_SUFFIXES = (b".o", b".pyc", b".class")
# Tools that compare times, and put their output among the sources.
_OTHER_BUILD_FILES = (b"build.ninja", b"Rakefile")


class _Role(Enum):
    SOURCE = auto()
    OUTPUT = auto()
    EITHER = auto()


class _Directory(NamedTuple):
    is_output: bool = False
    makefiles: tuple[tuple[bytes, Makefile], ...] = ()
    """Those in it and above it, each with its directory. The highest comes first."""


def is_output(trees: Trees, root: Entry | None, path: bytes) -> bool:
    """Whether a file is sure to be a tool's own, by its name or its place."""
    directories = filter(None, ancestors(path))
    return path.endswith(_OUTPUT_SUFFIXES) or any(_is_output_directory(trees, root, each) for each in directories)


def _is_output_directory(trees: Trees, root: Entry | None, path: bytes) -> bool:
    entry, (beside, _, name) = trees.lookup(root, path), path.rpartition(b"/")

    def has(*names: bytes) -> bool:
        return any(trees.lookup(entry, each) for each in names)

    return bool(
        name in _OUTPUT_DIRECTORIES
        or has(*_OUTPUT_MARKERS)
        or (has(b"CMakeCache.txt", b"meson-info") and not has(b"CMakeLists.txt"))
        or (name in _OUTPUT_BESIDE and trees.lookup(root, join(beside, _OUTPUT_BESIDE[name])))
    )


class Times:
    def __init__(
        self, trees: Trees, plan: Plan, is_tracked: Callable[[bytes], bool], workdir: bytes, writer: Writer
    ) -> None:
        """`is_tracked` is by git. Sources are looked for in `workdir`, or else in the project."""
        self._trees, self._plan, self._is_tracked, self._workdir = trees, plan, is_tracked, workdir
        self._writer = writer
        self._directories: dict[bytes, _Directory] = {}
        self._fixed_time = cache(self._find_fixed_time)

    def choose(self, kept: Sequence[bytes], now: int) -> dict[bytes, int]:
        """For the files that the plan writes, and any others that need another time."""
        plan, written = self._plan, {change.path for change in self._plan.changes}
        times: dict[bytes, int] = {}
        renewed: dict[bytes, int] = {}
        """With their old times."""
        doubtful: list[tuple[bytes, int, int]] = []
        for path, old, new in captured(self._trees.diff(plan.present, plan.goal)):
            if new is None or (path not in written and (old is None or path in plan.left)):
                continue
            if is_directory(new):
                if self._directory(path).is_output:
                    times[path] = new.mtime
                continue
            role = self._role(path, new)
            if role is _Role.OUTPUT:
                times[path] = new.mtime
            elif path in written or (role is _Role.EITHER and old and old.mtime != new.mtime):
                renewed[path] = new.mtime
                if role is _Role.EITHER and new.kind == FILE:
                    doubtful.append((path, new.mtime, (old or new).mtime))
        if doubtful:
            renewed |= {path: entry.mtime for path, entry in self._newer(doubtful, kept)}
        ranks = {mtime: rank for rank, mtime in enumerate(sorted(set(renewed.values())))}
        return times | {path: self._unlike_bytecode(path, now + ranks[old] * _STEP) for path, old in renewed.items()}

    def _newer(self, doubtful: list[tuple[bytes, int, int]], kept: Sequence[bytes]) -> Iterator[tuple[bytes, Entry]]:
        """The files from which these may be built. Each is given with its time then and now."""
        oldest, last_written = min(then for _, then, _ in doubtful), max(now for _, _, now in doubtful)
        projects = {self._directory(parent(path)).makefiles[0][0] for path, _, _ in doubtful}
        pending = list({self._workdir if is_within(each, self._workdir) else each for each in projects})
        staying, entries = set(kept), (self._trees.lookup(self._plan.goal, path) for path, _, _ in doubtful)
        some_look_built = cache(lambda: any(map(self._looks_built, entries)))
        while pending:
            directory = pending.pop()
            for name, entry in self._trees.listing(self._trees.lookup(self._plan.goal, directory)).items():
                path = join(directory, name)
                if is_directory(entry) and not self._directory(path).is_output:
                    pending.append(path)
                elif (
                    entry.kind == FILE
                    and entry.mtime > oldest
                    and (role := self._role(path, entry)) is not _Role.OUTPUT
                ):
                    is_kept = not staying.isdisjoint((path, *ancestors(path)))
                    # What is kept, and was written after these, may have been built from their abandoned versions.
                    is_suspect = is_kept and role is _Role.EITHER and entry.mtime >= last_written
                    if not is_suspect or (some_look_built() and not self._looks_built(entry)):
                        yield path, entry

    def _looks_built(self, entry: Entry | None) -> bool:
        return entry is not None and b"\0" in next(blobs.read(self._trees.objects, entry.ref), b"")[:8192]

    def _unlike_bytecode(self, path: bytes, mtime: int) -> int:
        """Python trusts its cache if a source has the same size as before, and the same time in whole seconds."""
        old = self._trees.lookup(self._plan.present, path) if path.endswith(b".py") else None
        if old and 0 <= old.mtime // _SECOND - mtime // _SECOND < 5:
            return (old.mtime // _SECOND + 1) * _SECOND
        return mtime

    def _role(self, path: bytes, entry: Entry) -> _Role:
        directory = self._directory(parent(path))
        if directory.is_output:
            # Builds that put the commit into a program depend on these.
            is_position = b".git/" in path and (path.endswith(b"/HEAD") or b"/refs/" in path)
            return _Role.SOURCE if is_position else _Role.OUTPUT
        if self._is_object_file(path):
            return _Role.OUTPUT
        named = [(top, path[len(top) :].lstrip(b"/"), makefile) for top, makefile in directory.makefiles]
        is_program = bool(entry.mode & 0o111)
        if any(makefile.makes(name, partial(self._exists, top)) for top, name, makefile in named):
            is_used = any(makefile.uses(name, is_program) for _, name, makefile in named)
            if not (is_used or self._is_tracked(path)):
                return _Role.OUTPUT
        else:
            # make's built-in rules link programs.
            is_possible = any(is_program or makefile.may_make(name) for _, name, makefile in named)
            if not is_possible or self._is_tracked(path):
                return _Role.SOURCE
        # Some sources cannot be renewed with it. Left older, it is made again, and so is all that uses it.
        fixed = (
            self._fixed_time(top, source, makefile.searched)
            for top, name, makefile in named
            for source in makefile.sources_of(name, partial(self._exists, top))
        )
        return _Role.OUTPUT if any(time > entry.mtime for time in fixed) else _Role.EITHER

    def _is_object_file(self, path: bytes) -> bool:
        return path.endswith(_OUTPUT_SUFFIXES) and not self._is_tracked(path)

    def _find_fixed_time(self, directory: bytes, source: bytes, searched: tuple[bytes, ...]) -> int:
        """The latest among the paths that a prerequisite names and that get no new time. 0 if there are none."""
        path, present = os.path.normpath(os.path.join(directory, source)), self._plan.present
        is_name = not (makefiles.GLOB.search(path) or os.path.isabs(path) or path in (b".", b".."))
        is_listed = is_name and is_directory(self._trees.lookup(present, parent(path)))
        entry = self._trees.lookup(present, path)
        if is_listed and (entry.kind in (FILE, DIRECTORY) if entry else not searched):
            return self._time_after(path, 0)
        found = self._writer.times(directory, [source, *(os.path.join(each, source) for each in searched)])
        return max(starmap(self._time_after, found.items()), default=0)

    def _time_after(self, path: bytes, seen: int) -> int:
        """`seen` is its time now, through any links."""
        old, new = (self._trees.lookup(side, path) for side in (self._plan.present, self._plan.goal))
        if new and new.kind in (FILE, DIRECTORY):
            keeps_time = is_directory(new) or self._directory(parent(path)).is_output or self._is_object_file(path)
            return new.mtime if keeps_time else 0
        goes_back = old and not is_uncaptured(old) and (new is None or new.ref != old.ref)
        return 0 if goes_back else seen

    def _exists(self, directory: bytes, path: bytes) -> bool:
        return self._trees.lookup(self._plan.goal, join(directory, path)) is not None

    def _directory(self, path: bytes) -> _Directory:
        if path not in self._directories:
            for each in reversed([path, *ancestors(path)]):
                if each not in self._directories:
                    self._directories[each] = self._look_at(each, self._directories[parent(each)] if each else None)
        return self._directories[path]

    def _look_at(self, path: bytes, above: _Directory | None) -> _Directory:
        if above and above.is_output:
            return above
        lookup = self._trees.lookup
        entry = lookup(self._plan.goal, path)

        def has(*names: bytes) -> bool:
            return any(lookup(entry, each) for each in names)

        if above and _is_output_directory(self._trees, self._plan.goal, path):
            return _Directory(is_output=True)
        result = above or _Directory()
        file = next(filter(None, (lookup(entry, each) for each in (*_OTHER_BUILD_FILES, *makefiles.NAMES))), None)
        if not file:
            return result
        text = None if has(*_OTHER_BUILD_FILES) or file.size > makefiles.LONGEST else self._trees.content(file)
        makefile = makefiles.parse(text) if text else Makefile(is_understood=False)
        return _Directory(makefiles=(*result.makefiles, (path, makefile)))
