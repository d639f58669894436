"""The restorable pieces of the environment besides its files and processes: the shell, and plugins' own."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from agentrewind._errors import RewindError
from agentrewind._hooks import Part
from agentrewind._json import require_json
from agentrewind._plugins import manager
from agentrewind._text import shown

PROCESSES = "processes"
"""Saved beside the parts, so that no part may have this name."""


@dataclass(frozen=True)
class PartChange:
    part: Part
    present: Any
    wanted: Any

    def apply(self) -> None:
        with blamed(f"The part {self.part.name} could not be restored"):
            self.part.restore(self.wanted)

    def roll_back(self) -> None:
        """A part that failed before it changed anything would most likely fail again, and has no need to."""
        with suppress(Exception):
            if _canonical(self.part.capture()) == _canonical(self.present):
                return
        self.part.restore(self.present)


class Parts:
    def __init__(self, run: str, workspace: str, shell: Part) -> None:
        self._shell = shell.name
        self._parts = {shell.name: shell}
        with blamed("A plugin could not name its parts"):
            found = manager().hook.agentrewind_parts(run=run, workspace=workspace)
        for part in (part for parts in found for part in parts):
            if part.name in (shell.name, PROCESSES):
                raise RewindError(f"A plugin provides a part called {part.name}, as AgentRewind does. Rename it.")
            if self._parts.setdefault(part.name, part) is not part:
                raise RewindError(f"Two plugins provide a part called {part.name}. Rename or remove one.")

    def capture(self) -> dict[str, Any]:
        """A shell that is as it started is left out."""
        states = {}
        for name, part in self._parts.items():
            with blamed(f"The part {name} could not be saved"):
                states[name] = part.capture()
                require_json(states[name])
        return {name: state for name, state in states.items() if state or name != self._shell}

    def plan(self, present: Mapping[str, Any], wanted: Mapping[str, Any]) -> tuple[list[PartChange], list[str]]:
        """The parts that differ, each of which has agreed to go back, and remarks on those that cannot."""
        present, wanted = {self._shell: {}, **present}, {self._shell: {}, **wanted}
        for name in wanted.keys() - present.keys() - {PROCESSES}:
            raise RewindError(f"The checkpoint holds the part {name}, whose plugin is not loaded. Install it.")
        changes, remarks = [], []
        for name, part in self._parts.items():
            if name not in wanted:
                remarks.append(f"The part {name} was not saved then, and stays as it is.")
            elif _canonical(wanted[name]) != _canonical(present[name]):
                with blamed(f"The part {name} cannot be restored, so nothing was changed"):
                    part.check(wanted[name])
                changes.append(PartChange(part, present[name], wanted[name]))
        return changes, remarks


def _canonical(state: Any) -> str:
    """Python's own equality takes 1 for True."""
    return json.dumps(state, sort_keys=True)


@contextmanager
def blamed(what: str) -> Iterator[None]:
    """Any failure inside becomes a `RewindError` that starts with `what`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and isinstance(error.filename, bytes | str):
            cause = f"{shown(error.filename)}: {error.strerror}"
        else:
            cause = str(error) or type(error).__name__
        raise RewindError(f"{what}: {cause.rstrip('.')}.") from error
