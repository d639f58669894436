"""The git directory of a workspace that has none in it: a linked worktree, a submodule, or part of a repository."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from agentrewind._sandbox.guest.read import Source
from agentrewind._sandbox.guest.rules import Rule

OWN_FILES = rb"HEAD|[A-Z_]+_(HEAD|MSG|MODE|MERGE)|index|sharedindex\.\w+|rebase-merge|rebase-apply|sequencer"
"""What a main worktree has to itself, among the repository's other files."""

_WORKTREE_SETTING = re.compile(rb"^[ \t]*worktree[ \t]*=[ \t]*(.*)", re.MULTILINE | re.IGNORECASE)


def find(workspace: bytes, source: Source) -> bytes | None:
    """The directory with the HEAD and index that git would use in the workspace."""
    top = top_of(workspace)
    if top is None or os.lstat(top + b"/.git").st_uid != os.lstat(workspace).st_uid:
        return None
    if os.path.isdir(top + b"/.git"):
        return os.path.realpath(top + b"/.git") if top != workspace else None

    def target(directory: bytes, line: bytes) -> bytes:
        return os.path.realpath(os.path.join(directory, line.rstrip(b"\r\n").removeprefix(b"gitdir: ")))

    # Both ends must agree, so that a copied `.git` file does not lead to the original's repository.
    with suppress(OSError, ValueError):
        private = target(top, source.followed(top + b"/.git"))
        if os.path.dirname(private).endswith(b"/worktrees"):
            return private if target(private, source.followed(private + b"/gitdir")) == top + b"/.git" else None
        named = _WORKTREE_SETTING.findall(source.followed(private + b"/config"))
        return private if [target(private, each) for each in named] == [top] else None
    return None


def top_of(workspace: bytes) -> bytes | None:
    """The nearest directory with a `.git`, other than an empty one."""
    while not _has_git(workspace):
        if workspace == (workspace := os.path.dirname(workspace)):
            return None
    return workspace


def _has_git(directory: bytes) -> bool:
    with suppress(OSError), os.scandir(directory + b"/.git") as entries:
        return any(entries)
    return os.path.exists(directory + b"/.git")


def rules(own: bytes) -> list[Rule]:
    """Capture the worktree's own state, the branches, and who has which checked out."""
    private = (
        rf"{re.escape(os.fsdecode(own))}/.*"
        if own
        else rf"({OWN_FILES.decode()})(/.*)?|(index|HEAD)\.lock|logs(/HEAD)?"
    )
    wanted = (
        r"HEAD|config(\.worktree)?|packed-refs|refs|refs/heads(/.*)?|reftable(/tables\.list)?|worktrees(/[^/]+(/HEAD)?)?|"
        rf"{private}"
    )
    return [[".", True, False], [rf"\A({wanted})\Z", False, False]]


def lacks(directory: bytes, names: Iterable[bytes], source: Source) -> bool:
    """Whether a git directory is sure not to have all of these objects."""
    objects = directory + b"/objects/"
    with suppress(OSError, ValueError):
        packs = os.listdir(objects + b"pack")
        # Objects may be borrowed from another repository, or fetched when they are needed.
        if os.path.exists(objects + b"info/alternates") or any(name.endswith(b".promisor") for name in packs):
            return False
        wanted = {
            bytes.fromhex(each.decode()) for each in names if not os.path.exists(objects + each[:2] + b"/" + each[2:])
        }
        for name in packs:
            if wanted and name.endswith(b".idx"):
                index = source.followed(objects + b"pack/" + name)
                wanted = {each for each in wanted if each not in index}
        return bool(wanted)
    return False
