"""What the agent's user may do in a sandbox whose files AgentRewind reads and writes as root."""

from contextlib import closing
from dataclasses import dataclass
from stat import S_ISVTX

from agentrewind._environment.files.named_files import NamedFiles
from agentrewind._environment.files.tree import SYMLINK, Entry, ancestors, is_directory
from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.system import System
from agentrewind._sandbox.sandbox import Sandbox

_READ, _WRITE, _SEARCH = 4, 2, 1


@dataclass(frozen=True)
class Rights:
    user: int = 0
    groups: tuple[int, ...] = (0,)
    """The first is the one that new files get."""

    @classmethod
    def of_agent(cls, sandbox: Sandbox) -> "Rights":
        """On this machine the files are handled as the agent's own user, and the system says no where it must."""
        if sandbox.is_local:
            return cls()
        with closing(sandbox.load(System)) as system:
            return cls(*system.user())

    def require_read(self, files: NamedFiles, path: bytes, entry: Entry) -> None:
        is_open = entry.kind == SYMLINK or self._allows(entry, _READ | _SEARCH * is_directory(entry))
        if not (is_open and self._reaches(files, path)):
            raise RewindError(f"Your user may not read {files.label(path)} {files.when}.")

    def require_write(self, files: NamedFiles, path: bytes) -> None:
        """To make or replace a path, with any directories that lead to it."""
        if not self.user:
            return
        lookup, root = files.trees.lookup, files.snapshot.workspace
        old, above = lookup(root, path), next(filter(None, (lookup(root, each) for each in ancestors(path))))
        is_anothers = old and above.mode & S_ISVTX and self.user not in (old.uid, above.uid)
        if is_anothers or not (self._allows(above, _WRITE) and self._reaches(files, path)):
            raise RewindError(f"Your user may not write {files.label(path)}.")

    def as_copied(self, entry: Entry) -> Entry:
        """A copy gives no power that the user lacks, as a set-id bit or a capability would."""
        if not self.user:
            return entry
        return entry._replace(uid=self.user, gid=self.groups[0], mode=entry.mode & 0o777, attributes=b"")

    def _reaches(self, files: NamedFiles, path: bytes) -> bool:
        above = (files.trees.lookup(files.snapshot.workspace, each) for each in ancestors(path))
        return not self.user or all(self._allows(each, _SEARCH) for each in above if each)

    def _allows(self, entry: Entry, wanted: int) -> bool:
        if self.user in (0, entry.uid):
            return not self.user or entry.mode >> 6 & wanted == wanted
        group, others = entry.mode >> 3, entry.mode
        # With an ACL, the group's bits are only an upper bound.
        granted = group & others if entry.attributes else group if entry.gid in self.groups else others
        return granted & wanted == wanted
