"""Tells bulk, such as a new venv, from the changes that someone would want to read. It reads no file's content."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Literal

from agentrewind._environment.files import git
from agentrewind._environment.files.tree import (
    Entry,
    PathChange,
    Trees,
    ancestors,
    is_directory,
    is_within,
    join,
    parent,
)

type Status = Literal["added", "deleted", "modified"]

_NAMES = frozenset(
    b"node_modules site-packages dist-packages __pycache__ .mypy_cache .pytest_cache .ruff_cache .hypothesis "
    b".tox .nox .gradle .next CMakeFiles".split()
)
_MARKERS = (b"pyvenv.cfg", b"conda-meta", b"CACHEDIR.TAG", b".rustc_info.json", b"CMakeCache.txt")
_PROJECT_FILES = (b"CMakeLists.txt", b"pyproject.toml", b"setup.py", b"package.json", b"Cargo.toml", b".git")
_OUTPUT_NAMES = frozenset(b"build dist target out".split())
_SOURCE_SUFFIXES = frozenset(
    b"c cc cfg cjs clj cpp cs css cxx dart erl ex exs go h hpp hs ini java jl js jsx kt lua m md mjs ml php pl proto "
    b"py pyi pyx r rb rs rst scala scss sh sql svelte swift tf toml ts tsx vue yaml yml zig Makefile Dockerfile".split()
)
_FEW, _MANY, _MANY_EDITS = 10, 100, 1_000


def status(change: PathChange) -> Status:
    return "added" if change.old is None else "deleted" if change.new is None else "modified"


def tally(changes: Sequence[PathChange]) -> str:
    counts = sorted(Counter(map(status, changes)).items())
    files = f"{len(changes):,} file{'s' * (len(changes) != 1)}"
    return f"{files} {counts[0][0]}" if len(counts) == 1 else f"{files}: {', '.join(f'{n:,} {s}' for s, n in counts)}"


def is_mass_deletion(changes: Sequence[PathChange]) -> bool:
    return len(changes) > _MANY and not any(change.new for change in changes)


def find(trees: Trees, roots: Sequence[Entry | None], home: bytes, changes: Iterable[PathChange]) -> dict[bytes, bytes]:
    """For each path that is bulk, the directory that stands for it. `home` is where the agent works."""

    @cache
    def made_by_tool(directory: bytes) -> bytes | None:
        """The outermost such directory at or above this one."""
        if is_within(home, directory):
            return None
        return made_by_tool(parent(directory)) or (directory if _is_marked(trees, roots, directory) else None)

    folded: dict[bytes, bytes] = {}
    edits: defaultdict[bytes, list[bytes]] = defaultdict(list)
    unmarked: defaultdict[tuple[bool, Status], list[bytes]] = defaultdict(list)
    for change in changes:
        path = change.path
        if not (directory := made_by_tool(parent(path))):
            unmarked[_is_source(path, home), status(change)].append(path)
        elif change.old and change.new and _is_source(path, directory) and not git.directory_of(path):
            edits[directory].append(path)
        else:
            folded[path] = directory
    # An upgrade changes many of a library's sources. A few were patched by hand.
    folded |= {path: directory for directory, paths in edits.items() if len(paths) > _FEW for path in paths}

    # Each sort is counted by itself, so that a flood of data takes no source along, and new files take no edit.
    crowded: defaultdict[Status, set[bytes]] = defaultdict(set)
    for (is_source, how), paths in sorted(unmarked.items(), reverse=True):
        limit = _MANY_EDITS if is_source and how == "modified" else _MANY
        crowded[how].update(_crowded(b"", paths, limit, home))
        holder = _holder(crowded[how], home)
        folded |= {path: directory for path in paths if (directory := holder(parent(path))) is not None}
    return folded


def _is_marked(trees: Trees, roots: Sequence[Entry | None], directory: bytes) -> bool:
    if (name := directory.rpartition(b"/")[2]) in _NAMES or name == b".git":
        return True
    # A venv or a build that was made among the sources does not turn those into bulk.
    sides = [side for root in roots if is_directory(side := trees.lookup(root, directory))]
    marked = [side for side in sides if any(trees.lookup(side, marker) for marker in _MARKERS)]
    return (
        bool(marked)
        and not any(trees.listing(side) for side in sides if side not in marked)
        and not any(trees.lookup(side, name) for side in marked for name in _PROJECT_FILES)
    )


def _is_source(path: bytes, top: bytes) -> bool:
    *directories, name = path.removeprefix(top).split(b"/")
    return name.rpartition(b".")[2] in _SOURCE_SUFFIXES and _OUTPUT_NAMES.isdisjoint(directories)


def _crowded(top: bytes, paths: list[bytes], limit: int, home: bytes) -> Iterator[bytes]:
    """The directories that hold over `limit` of the paths, as deep as they can be without becoming many."""
    stack = [(top, paths)] if len(paths) > limit else []
    while stack:
        directory, paths = stack.pop()
        below: defaultdict[bytes, list[bytes]] = defaultdict(list)
        for path in paths:
            name, slash, _ = path[len(directory) + bool(directory) :].partition(b"/")
            below[name if slash else b""].append(path)
        heavy = [(join(directory, name), inside) for name, inside in below.items() if name and len(inside) > limit]
        if is_within(home, directory):
            stack += heavy
            yield from [directory] * (len(below[b""]) > limit)
        elif len(heavy) > _FEW or len(paths) - sum(len(inside) for _, inside in heavy) > limit:
            yield directory
        else:
            stack += heavy


def _holder(crowded: set[bytes], home: bytes) -> Callable[[bytes], bytes | None]:
    """Finds the crowded directory that a directory is in. `home` and those above it stand only for their own files."""

    @cache
    def holder(directory: bytes) -> bytes | None:
        above = (each for each in ancestors(directory) if not is_within(home, each))
        return min(crowded.intersection([directory, *above]), key=len, default=None)

    return holder
