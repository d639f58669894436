"""Where the environment lives, and how to reach it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentrewind._errors import RewindError
from agentrewind._sandbox.guest.rules import Rule, literal
from agentrewind._text import shown

if TYPE_CHECKING:
    from agentrewind._sandbox.docker.image import Image


class SandboxLost(RewindError):
    """The connection ended, and with it everything that was loaded. Loading again reconnects."""


class SandboxGone(RewindError):
    """A run can go on only in a fresh one."""


class Sandbox:
    """A directory on this machine. Other sandboxes override what differs."""

    def __init__(self, directory: str) -> None:
        self.name = directory
        """What a run is bound to."""
        self.directory = directory
        """Where commands start, as a path in the sandbox."""
        self.root = os.fsencode(directory)
        """What the paths of a tree are relative to."""
        self.host_paths = [directory]
        """The directories of this machine that a rewind writes to."""
        self.settings: dict[str, Any] | None = None
        """What another process needs, besides the name, to reach it again."""
        self.boot = ""
        """Differs whenever earlier stats and process ids have lost their meaning."""
        self.image: Image | None = None
        self.is_local = True
        self.variables: Mapping[str, str] = {}
        """What the harness sets for the agent's commands, which checks and services need too."""

    def load[**P, T](self, kind: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
        """Make an instance of a class from `guest` in the sandbox, with the agent's user and environment.

        Use only its methods, with plain data, and call its `close` at the end. A call should not block for long.
        """
        return kind(*args, **options)

    def load_as_root[**P, T](self, kind: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
        """The same, with the most rights that are to be had."""
        return kind(*args, **options)

    def rules(self, protected: Sequence[str]) -> list[Rule]:
        """What is left out whatever the config says. `protected` are paths on this machine."""
        inside = [path for path in protected if path.startswith(self.directory + "/")]
        return [literal(os.path.relpath(path, self.directory)) for path in inside]

    def uncovered(self) -> list[str]:
        """What the agent can change, and a user might think is covered."""
        return []

    def label(self, path: bytes) -> str:
        """A path of the tree as the agent would write it."""
        return shown(path if self.is_local else (b"/" + path).removeprefix(os.fsencode(self.directory) + b"/"))

    def close(self) -> None:
        pass
