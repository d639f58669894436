"""A git directory in a snapshot.

Everything here reads and edits trees in the store. Git itself is never run, so neither are its hooks.
"""

import io
import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import count

from agentrewind._environment.files.tree import DIRECTORY, Entry, Trees, ancestors, is_directory, join
from agentrewind._store import blobs
from agentrewind._store.objects import Ref

_BARE = re.compile(rb"^\s*bare\s*=\s*(true|yes|on|1)\b", re.MULTILINE | re.IGNORECASE)
_MOST_SEARCHES = 100
_COMPRESSED_INDEX = b"DIRC\0\0\0\4"
_PACKED = re.compile(rb"^(\w+) (refs/\S+)\n?(?:\^\w+\n?)?", re.MULTILINE)


def directory_of(path: bytes) -> bytes | None:
    """The git directory that a path is, or lies in."""
    start = (b"/" + path + b"/").find(b"/.git/")
    return path[: start + len(b".git")] if start >= 0 else None


def dot_git(trees: Trees, root: Entry | None, directory: bytes = b"") -> Entry | None:
    """A directory's `.git`. Git looks past an empty one, such as a sandbox leaves where it had a mount."""
    entry = trees.lookup(root, join(directory, b".git"))
    return None if trees.is_empty(entry) else entry


def split_worktree(private: bytes) -> tuple[bytes, bytes]:
    """The repository's git directory, and the worktree's own part of it, which is all of it for the main one."""
    linked = re.fullmatch(rb"(.+)/(worktrees/[^/]+)", private, re.DOTALL)
    return (linked[1], linked[2]) if linked else (private, b"")


class Repository:
    """A git directory in a snapshot, as the worktree with the private directory `own` sees it."""

    def __init__(self, trees: Trees, tree: Entry | None, own: bytes = b"") -> None:
        self.trees = trees
        self.tree = tree
        self.own = own

    def entry(self, path: bytes) -> Entry | None:
        return self.trees.lookup(self.tree, path)

    def text(self, path: bytes) -> bytes | None:
        content = self.trees.content(self.entry(path))
        return content and content.rstrip(b"\r\n")

    def exists(self) -> bool:
        return is_directory(self.entry(b"objects")) and self.entry(b"HEAD") is not None

    def is_bare(self) -> bool:
        """If so, its HEAD names a branch that nobody has checked out."""
        return any(_BARE.search(self.text(name) or b"") for name in (b"config", b"config.worktree"))

    def branch(self, private: bytes | None = None) -> bytes | None:
        private = self.own if private is None else private
        if not private and self.is_bare():
            return None
        head = self.text(join(private, b"HEAD")) or b""
        return head.removeprefix(b"ref: ") if head.startswith(b"ref: refs/heads/") else None

    def commit(self, branch: bytes) -> bytes | None:
        if loose := self.text(branch):
            return loose
        packed = re.search(rb"^(\w+) %s$" % re.escape(branch), self.text(b"packed-refs") or b"", re.MULTILINE)
        return packed[1] if packed else None

    def packed_refs(self) -> dict[bytes, bytes]:
        return {name: value for value, name in _PACKED.findall(self.text(b"packed-refs") or b"")}

    def refs(self) -> dict[bytes, bytes]:
        """Packed or not. Git too passes over locks and hidden files."""
        refs = self.packed_refs()
        for path, _, entry in self.trees.diff(None, self.entry(b"refs")):
            if not path.endswith(b".lock") and b"/." not in b"/" + path and (value := self.trees.content(entry)):
                refs[b"refs/" + path] = value.strip()
        return refs

    def has_object(self, name: bytes) -> bool:
        """A pack's index holds the names of its objects as bytes."""
        indexes = (
            each for file, each in self.trees.listing(self.entry(b"objects/pack")).items() if file.endswith(b".idx")
        )
        is_loose = self.entry(b"objects/%s/%s" % (name[:2], name[2:])) is not None
        return is_loose or any(bytes.fromhex(name.decode()) in (self.trees.content(each) or b"") for each in indexes)

    def shallow(self) -> set[bytes]:
        """The commits that were fetched without their parents."""
        return set(re.findall(rb"[0-9a-f]{64}|[0-9a-f]{40}", self.text(b"shallow") or b""))

    def position(self) -> tuple[bytes | None, bytes | None]:
        """HEAD, and the commit that it leads to."""
        branch = self.branch()
        head = self.text(join(self.own, b"HEAD"))
        return head, self.commit(branch) if branch else head

    def config(self) -> bytes:
        return self.text(b"config") or b""

    def index(self) -> bytes | None:
        return self.trees.content(self.entry(join(self.own, b"index")))

    def tracks(self) -> Callable[[bytes], bool]:
        """Tells the paths in the index. A few are searched for, as an entry ends in its path's length, it and a NUL."""
        index, asked = cache(self.index), count()

        @cache
        def parsed() -> set[bytes]:
            from agentrewind._environment.files.git_index import paths

            return paths(index(), self.config())

        def is_tracked(path: bytes) -> bool:
            content = index() or b""
            if next(asked) < _MOST_SEARCHES and not content.startswith(_COMPRESSED_INDEX):
                return min(len(path), 0xFFF).to_bytes(2) + path + b"\0" in content
            return bool(content) and path in parsed()

        return is_tracked

    def worktrees(self) -> list[bytes]:
        return [b"worktrees/" + name for name in self.trees.listing(self.entry(b"worktrees"))]

    def worktree_locations(self, location: bytes) -> list[bytes]:
        pointers = {private: self.text(private + b"/gitdir") for private in self.worktrees()}
        return [os.path.normpath(os.path.join(location, p, text)) for p, text in pointers.items() if text]

    def branches_of_others(self) -> set[bytes | None]:
        return {self.branch(private) for private in [b"", *self.worktrees()] if private != self.own}

    def of(self, private: bytes) -> "Repository":
        """As another worktree sees it."""
        return Repository(self.trees, self.tree, private)

    def ref_of(self, path: bytes) -> Ref | None:
        return entry.ref if (entry := self.entry(path)) else None

    def edit(self, tree: Entry | None) -> "Repository":
        return Repository(self.trees, tree, self.own)

    def take(self, source: "Repository", *paths: bytes) -> "Repository":
        return self.edit(self.trees.graft(self.tree, source.tree, paths))

    def without_refs(self, names: Collection[bytes]) -> "Repository":
        gone = dict.fromkeys(top + name for name in names for top in (b"", b"logs/"))
        result = self.edit(self.trees.apply(self.tree, gone))
        before, entry = self.trees.content(self.entry(b"packed-refs")) or b"", self.entry(b"packed-refs")
        after = _PACKED.sub(lambda line: b"" if line[2] in names else line[0], before)
        return result.put(b"packed-refs", after, entry) if entry and after != before else result

    def write(self, path: bytes, line: bytes, like: Entry) -> "Repository":
        return self.put(path, line + b"\n", like)

    def put(self, path: bytes, content: bytes, like: Entry) -> "Repository":
        return self.put_all({path: content}, like)

    def put_all(self, files: Mapping[bytes, bytes], like: Entry) -> "Repository":
        objects, edits = self.trees.objects, {}
        for path, content in files.items():
            is_whole = len(content) <= blobs.WHOLE_FILE
            ref = objects.put(content) if is_whole else blobs.put_stream(objects, io.BytesIO(content))
            edits[path] = like._replace(size=len(content), ref=ref, link=None)
        for above in {above for path in files for above in ancestors(path)}:
            if self.entry(above) is None:
                mode = like.mode | (like.mode & 0o444) >> 2
                edits[above] = Entry(DIRECTORY, mode, like.uid, like.gid, like.mtime)
        return self.edit(self.trees.apply(self.tree, edits))

    def blocks(self, branch: bytes) -> bool:
        """Whether branches such as `a` and `a/b`, which cannot both exist, would meet."""
        packed = re.findall(rb" (refs/heads/.*)", self.text(b"packed-refs") or b"")
        below = self.trees.diff(None, self.entry(branch))
        return (
            any(name.startswith(branch + b"/") for name in packed)
            or any(change.path and not is_directory(change.new) for change in below)
            or any(self.commit(above) for above in ancestors(branch) if above)
        )
