"""Proves that pulled trees and blobs are well formed and bounded, before anything else reads them."""

import json
import re
import struct
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple
from zlib import crc32

import msgpack

from agentrewind._environment.files import git
from agentrewind._environment.files.snapshot import WORKSPACE
from agentrewind._environment.files.tree import DIRECTORY, FILE, SYMLINK, Entry
from agentrewind._errors import RewindError
from agentrewind._mirror.errors import Unsound
from agentrewind._sandbox.guest import attributes
from agentrewind._store import blobs, contexts
from agentrewind._store.objects import DATA, NODE, Objects, Ref
from agentrewind._text import clip, size

_DEEPEST_TREE = 4096
"""No path that a scan can open has so many parts."""
_DEEPEST_BLOB = 16
_LEVELS = 8
_LONGEST_NAME = 1023
_LONGEST_TARGET = 4096
_PATH_BYTES_PER_FILE = 512
_LARGEST_ATTRIBUTE = 1 << 16
_SMALLEST_CHUNK = 256
_LARGEST_IN_MEMORY = 256 << 20
_MOST_RULES = 25_000
_SET_ID = 0o6000
# Planning a rewind reads these whole.
_GIT_METADATA = {b".git", b"HEAD", b"config", b"config.worktree", b"gitdir", b"packed-refs", b"tables.list"}
_RANGES = {
    "mode": range(1 << 12),
    "uid": range(1 << 32),
    "gid": range(1 << 32),
    "mtime": range(-(1 << 63), 1 << 64),
    "size": range(1 << 63),
}


@dataclass(frozen=True)
class Limits:
    max_files: int
    max_bytes: int


class _Blob(NamedTuple):
    size: int
    chunks: int
    height: int


@dataclass
class _Tally:
    """A directory with all that is below it. Shared subtrees count each time, as they would on disk."""

    names: int = 0
    files: int = 0
    size: int = 0
    path_bytes: int = 0
    height: int = 0

    def add(self, other: "_Tally") -> None:
        self.names += other.names
        self.files += other.files
        self.size += other.size
        self.path_bytes += other.path_bytes
        self.height = max(self.height, other.height)


type _Place = tuple[Ref, tuple[int, ...]]
"""A node of a directory's trie, and the slots that lead to it."""


type Recall = Callable[[bytes], bytes | None]


class _Proven[K, V](dict[K, V]):
    """What has been checked now, backed by what was checked in earlier fetches."""

    def __init__(self, kind: Callable[..., V], recall: Recall | None) -> None:
        self._kind, self._recall = kind, recall

    def __contains__(self, key: Any) -> bool:
        if super().__contains__(key):
            return True
        if body := self._recall and self._recall(msgpack.packb(key)):
            self[key] = self._kind(*msgpack.unpackb(body))
        return bool(body)


class SoundObjects:
    """Each object is looked at once, however many checkpoints share it."""

    def __init__(
        self,
        objects: Objects,
        listed: Container[Ref],
        sizes: Mapping[Ref, int],
        limits: Limits,
        image: str | None,
        recall: Recall | None = None,
    ) -> None:
        """`listed` is what the mirror holds, and `sizes` are of the data that has just been verified.

        `recall` looks up the `proofs` of earlier fetches, so that a tree is checked only where it has changed.
        """
        self.set_id: dict[bytes, None] = {}
        """The names of files that would run as their owner or group."""
        self.privileged: dict[bytes, None] = {}
        """The names of those with capabilities or ACLs."""
        self._objects, self._listed, self._sizes, self._limits, self._image = objects, listed, sizes, limits, image
        self._blobs = _Proven[Ref, _Blob](_Blob, recall)
        self._directories = _Proven[_Place, _Tally](_Tally, recall)
        self._snapshots: set[Ref] = set()
        self._keeps_proofs = recall is not None

    def proofs(self) -> Iterator[tuple[bytes, bytes]]:
        """Each holds for an object in one role only, as the same bytes may be a harmless file and an unsafe tree."""
        yield from ((msgpack.packb(ref), msgpack.packb(blob)) for ref, blob in self._blobs.items())
        yield from ((msgpack.packb(at), msgpack.packb(astuple(tally))) for at, tally in self._directories.items())

    def snapshot(self, ref: Ref) -> None:
        if ref in self._snapshots:
            return
        match self._node(ref):
            case children, {"trees": [*pairs], "rules": [*rules], "worktree": None | bytes() as worktree, **rest}:
                roots = _roots(pairs, worktree)
                _require_marks(rest.get("has_attributes", False), rest.get("unsettled", []))
            case _:
                raise Unsound("a snapshot is malformed")
        _require_rules(rules)
        _require_children(children, [root.ref for root in roots])
        for root in roots:
            self._note_rights(b".", root)
            self._require_within_limits(self._directory(root.ref))
        self._snapshots.add(ref)

    def file(self, ref: Ref) -> None:
        self._require_within_limits(_Tally(size=self._blob(ref).size))

    def document(self, ref: Ref) -> None:
        if self._blob(ref).size > _LARGEST_IN_MEMORY:
            raise Unsound(f"a context or a part's state is larger than {size(_LARGEST_IN_MEMORY)}")

    def json(self, ref: Ref) -> Any:
        self.document(ref)
        try:
            return json.loads(b"".join(blobs.read(self._objects, ref)))
        except (ValueError, RecursionError):
            raise Unsound("a context or a part's state is not JSON") from None

    def context(self, ref: Ref) -> None:
        if not contexts.is_labelled_truly(self._objects, ref, self.json(ref)):
            raise Unsound("its conversation would be shown as other than it is")

    def _directory(self, ref: Ref) -> _Tally:
        """Without recursion, as directories can be nested deeper than Python's stack."""
        stack = [self._visit(ref, ())]
        while stack:
            if below := next(stack[-1], None):
                stack.append(self._visit(*below))
            else:
                stack.pop()
        return self._directories[ref, ()]

    def _visit(self, node: Ref, slots: tuple[int, ...]) -> Iterator[_Place]:
        """Gives the nodes below this one, and tallies it once they have been visited."""
        if (node, slots) in self._directories:
            return
        match self._node(node):
            case children, [[*names], [*rows]] if len(names) == len(rows) and (names or not slots):
                entries = _entries(names, rows, slots)
                _require_children(children, [entry.ref for entry in entries.values() if entry.ref])
                yield from ((entry.ref, ()) for entry in entries.values() if entry.kind == DIRECTORY)
                self._directories[node, slots] = self._leaf(entries)
            case children, [int(count), [*below]] if len(below) == 16 and len(slots) < _LEVELS:
                _require_children(children, [each for each in below if each is not None])
                yield from ((each, (*slots, n)) for n, each in enumerate(below) if each is not None)
                self._directories[node, slots] = self._branch(slots, count, below)
            case _:
                raise Unsound("a directory is malformed")

    def _branch(self, slots: tuple[int, ...], count: int, below: list[Ref | None]) -> _Tally:
        tally = _Tally()
        for number, child in enumerate(below):
            if child is not None:
                tally.add(self._directories[child, (*slots, number)])
        if not 0 < count == tally.names:
            raise Unsound("a directory miscounts its names")
        return tally

    def _leaf(self, entries: dict[bytes, Entry]) -> _Tally:
        tally = _Tally(names=len(entries), files=len(entries), path_bytes=sum(map(len, entries)))
        for name, entry in entries.items():
            self._note_rights(name, entry)
            if entry.kind == DIRECTORY:
                below = self._directories[entry.ref, ()]
                path_bytes = below.path_bytes + below.files * (len(name) + 1)
                tally.add(_Tally(0, below.files, below.size, path_bytes, below.height + 1))
            elif entry.kind in (FILE, SYMLINK):
                self._require_content(name, entry)
                tally.size += entry.size
            elif entry.ref:
                raise Unsound("a path that was not captured has content")
        self._require_within_limits(tally)
        return tally

    def _note_rights(self, name: bytes, entry: Entry) -> None:
        if entry.kind == FILE and entry.mode & _SET_ID:
            self.set_id[name] = None
        if entry.attributes and not attributes.unpack(entry.attributes).keys().isdisjoint(attributes.PRIVILEGED):
            self.privileged[name] = None

    def _require_content(self, name: bytes, entry: Entry) -> None:
        if entry.kind == SYMLINK:
            is_short = entry.ref.startswith(DATA) and 0 < self._blob(entry.ref).size <= _LONGEST_TARGET
            if not is_short or b"\0" in self._objects.get(entry.ref):
                raise Unsound("a symlink has an impossible target")
        if not self._is_in_image(entry.ref) and self._blob(entry.ref).size != entry.size:
            raise Unsound(f"the file {clip(repr(name), 80)} is not of the size that its entry gives")
        if name in _GIT_METADATA and entry.size > _LARGEST_IN_MEMORY:
            raise Unsound(f"a file called {name.decode()} is larger than {size(_LARGEST_IN_MEMORY)}")

    def _is_in_image(self, ref: Ref) -> bool:
        if not self._image or not ref.startswith(NODE) or ref in self._blobs:
            return False
        return self._node(ref) == ([], {"image": self._image})

    def _blob(self, ref: Ref, depth: int = 0) -> _Blob:
        if ref not in self._blobs:
            self._require_listed(ref)
            if ref.startswith(DATA):
                blob = _Blob(self._sizes[ref] if ref in self._sizes else len(self._objects.get(ref)), 1, 0)
                return self._blobs.setdefault(ref, blob) if self._keeps_proofs else blob
            children, value = self._node(ref)
            is_blob = value is None or contexts.is_label(value, len(children))
            if not is_blob or not children or depth >= _DEEPEST_BLOB:
                raise Unsound("the content of a file is malformed")
            sizes, chunks, heights = zip(*(self._blob(child, depth + 1) for child in children), strict=True)
            blob = _Blob(sum(sizes), sum(chunks), max(heights) + 1)
            # Tiny chunks, repeated, would take for ever to read while adding up to little.
            if blob.height > _DEEPEST_BLOB or blob.chunks > blob.size // _SMALLEST_CHUNK + 2:
                raise Unsound("the content of a file is cut into too many pieces")
            self._blobs[ref] = blob
        return self._blobs[ref]

    def _node(self, ref: Ref) -> tuple[list[Ref], Any]:
        self._require_listed(ref)
        try:
            node = msgpack.unpackb(self._objects.get(ref)) if ref.startswith(NODE) else None
        except ValueError:
            node = None
        match node:
            case [[*children], value] if all(isinstance(child, bytes) for child in children):
                return children, value
        raise Unsound("a node is malformed")

    def _require_listed(self, ref: Ref) -> None:
        """That the store has it is not enough, as it may be another run's."""
        if ref not in self._listed:
            raise Unsound(f"it lacks the object {ref.hex()[:16]}")

    def _require_within_limits(self, tally: _Tally) -> None:
        limits = self._limits
        if tally.height > _DEEPEST_TREE:
            raise Unsound(f"directories are nested more than {_DEEPEST_TREE:,} deep")
        if tally.files > limits.max_files or tally.path_bytes > max(limits.max_files, 10_000) * _PATH_BYTES_PER_FILE:
            raise RewindError(
                f"A checkpoint of that run holds more than {limits.max_files:,} files, or paths too long for so many. "
                "If you expect that, raise --max-files."
            )
        if tally.size > limits.max_bytes:
            raise too_large(limits)


def too_large(limits: Limits) -> RewindError:
    return RewindError(f"That run holds more than {size(limits.max_bytes)}. If you expect that, raise --max-bytes.")


def is_path(path: object) -> bool:
    """Whether it is relative, and stays below where it starts."""
    return isinstance(path, bytes) and all(map(_is_name, path.split(b"/")))


def _is_name(name: object) -> bool:
    if not isinstance(name, bytes) or name in (b"", b".", b".."):
        return False
    return len(name) <= _LONGEST_NAME and b"/" not in name and b"\0" not in name


def _entries(names: list[Any], rows: list[Any], slots: tuple[int, ...]) -> dict[bytes, Entry]:
    for name in names:
        if not _is_name(name):
            raise Unsound(f"a directory has the unsafe name {clip(repr(name), 80)}")
        # Otherwise a listing and a look-up could disagree on what a name is.
        if any(crc32(name) >> 4 * level & 15 != slot for level, slot in enumerate(slots)):
            raise Unsound("a directory has a name in the wrong place")
    if names != sorted(set(names)):
        raise Unsound("a directory has a name twice, or out of order")
    return dict(zip(names, map(_entry, rows), strict=True))


def _entry(row: Any) -> Entry:
    if not (isinstance(row, list) and len(Entry._fields) - len(row) in (0, 1)):
        raise Unsound("an entry is malformed")
    entry = Entry(*row)
    for field, allowed in _RANGES.items():
        if type(number := getattr(entry, field)) is not int or number not in allowed:
            raise Unsound(f"an entry has an impossible {field}")
    if not (isinstance(entry.kind, str) and len(entry.kind) < 200 and isinstance(entry.ref, bytes)):
        raise Unsound("an entry is malformed")
    if entry.link is not None and not (entry.kind in (FILE, SYMLINK) and is_path(entry.link)):
        raise Unsound(f"an entry is a hard link to the unsafe path {clip(repr(entry.link), 80)}")
    if entry.attributes != b"":
        _require_attributes(entry.attributes)
    return entry


def _require_attributes(packed: Any) -> None:
    try:
        found = attributes.unpack(packed) if isinstance(packed, bytes) else {}
    except struct.error:
        found = {}
    if attributes.pack(found) != packed:
        raise Unsound("an entry has malformed attributes")
    for name, value in found.items():
        if not attributes.is_saved(name) or b"\0" in name or len(value) > _LARGEST_ATTRIBUTE:
            raise Unsound(f"an entry has the attribute {clip(repr(name), 80)}, which no checkpoint would hold")


def _require_marks(has_attributes: Any, unsettled: Any) -> None:
    if not (isinstance(has_attributes, bool) and isinstance(unsettled, list)):
        raise Unsound("a snapshot is malformed")
    if not all(map(is_path, unsettled)):
        raise Unsound("a snapshot names an unsafe path as unsettled")


def _roots(pairs: list[Any], worktree: bytes | None) -> list[Entry]:
    """The only root besides the workspace is a worktree's repository, which a pull never writes to."""
    expected = [WORKSPACE]
    if worktree is not None:
        if not (worktree.startswith(b"/") and is_path(worktree[1:])):
            raise Unsound("a snapshot names an impossible git worktree")
        expected.append(git.split_worktree(worktree)[0])
    if [pair[0] if isinstance(pair, list) and len(pair) == 2 else None for pair in pairs] != expected:
        raise Unsound("a snapshot has roots other than its workspace")
    roots = [_entry(row) for _, row in pairs if row is not None]
    if any(root.kind != DIRECTORY for root in roots):
        raise Unsound("the root of a snapshot is not a directory")
    return roots


def _require_rules(rules: list[Any]) -> None:
    if len(rules) > _MOST_RULES:
        raise Unsound("a snapshot has too many exclusions")
    for rule in rules:
        match rule:
            case [bytes(regex), bool(), bool()] if len(regex) < 1 << 16:
                try:
                    re.compile(regex.decode(errors="surrogateescape"), re.DOTALL)
                    continue
                except (re.error, RecursionError, OverflowError):
                    pass
        raise Unsound("a snapshot has a malformed exclusion")


def _require_children(children: list[Ref], named: list[Any]) -> None:
    """`gc` and `push` go by the list alone."""
    if not all(isinstance(ref, bytes) for ref in named) or set(children) != set(named):
        raise Unsound("a node does not list the objects that it names")
