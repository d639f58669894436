"""One run of either agent. Both keep their conversation as a list of dicts, and neither can resume by itself."""

import json
import logging
import os
import re
import sys
import uuid
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import (
    Change,
    Context,
    Message,
    Recovery,
    Remote,
    ToolCall,
    Verdict,
    clip,
    move,
    saved_run,
)
from agentrewind.docker import Container
from agentrewind_sweagent import _typed

type Entry = dict[str, Any]
"""A message as the agent has it."""

KEY = "agentrewind"
"""Under which a trajectory holds what is ours."""

_TEXT_LIMIT = 10_000

log = logging.getLogger("agentrewind")


class Agent(Protocol):
    @property
    def entries(self) -> list[Entry]: ...

    def new_entry(self, text: str) -> Entry:
        """With the user's role."""

    def describe(self, entry: Entry) -> Message:
        """For one that `Session.record` was not told about."""

    def add_note(self, entry: Entry) -> None: ...

    def went_back(self, before: list[Entry]) -> None: ...


@dataclass(frozen=True)
class Place:
    workspace: str | Container | Remote
    run_command: Callable[[str], str]
    """As the agent's own would run. Returns the output."""
    trajectory: Path | None
    protected: Path | None


@dataclass(frozen=True)
class Task:
    harness: str
    label: str
    """What the run's name starts with."""
    text: str

    @property
    def digest(self) -> str:
        return sha256(self.text.encode(errors="surrogatepass")).hexdigest()[:16]


class Session:
    def __init__(self, agent: Agent, task: Task, place: Place, config: RewindConfig | None, resume: str | None) -> None:
        label, harness = task.label, task.harness
        self.name = resume or f"{re.sub(r'[^\w.-]+', '-', label, flags=re.ASCII)[:100]}-{uuid.uuid4().hex[:8]}"
        self.state: dict[str, Any] = {}
        """What goes back with the messages."""
        self.earlier: dict[str, Any] = {}
        """The trajectory of the run that is resumed, if it is still there."""
        self.verdict: Verdict | None = None
        self._agent, self._task, self._resumes = agent, task, bool(resume)
        self._details: dict[str, Any] = {"first": task.digest, "turn": 0}
        self._known: dict[int, tuple[Entry, Message]] = {}
        self.config = self._reopen(harness, place, config) if resume else config or RewindConfig()
        self.recovery = Recovery(
            self.name,
            place.workspace,
            harness=harness,
            config=self.config,
            protected=[place.protected] if place.protected else [],
            details=self._details | {"local": {"trajectory": place.trajectory and os.path.abspath(place.trajectory)}},
            variables=_variables(place.run_command) if self.config.checks or self.config.services else None,
        )
        if "litellm" in sys.modules:
            # Both agents use this module without importing it, and some versions then bill nothing.
            import_module("litellm.cost_calculator")

    @property
    def summary(self) -> dict[str, Any]:
        """For the trajectory."""
        verdict = self.verdict
        return {"run": self.name, "status": verdict and verdict.status, "message": verdict and verdict.message}

    def begin(self) -> None:
        """Call when the agent has its opening messages. In a resumed run, a task that is new is one more message."""
        entries, task = self._agent.entries, self._task
        if self._resumes:
            self.recovery.begin_from_store()
            entries[:] = [self._agent.new_entry(task.text)] if task.text.strip() else []
        else:
            self.recovery.begin(None, [])
        # Repeating a command after a crash gives the same id, so that its task is not added twice.
        id = task.digest if task.digest == self._details["first"] else f"{task.digest}-{self._details['turn']}"
        for entry in entries[-1:]:
            self.record(entry, self._agent.describe(entry)._replace(id=id, role="user"))

    def record(self, entry: Entry, message: Message) -> None:
        self._known[id(entry)] = (entry, message)

    def context(self, entries: list[Entry] | None = None) -> Context:
        entries = self._agent.entries if entries is None else entries
        for entry in entries:
            if id(entry) not in self._known:
                self.record(entry, self._agent.describe(entry))
        return Context([self._known[id(entry)][1] for entry in entries], {"entries": entries, **self.state})

    def advance(self) -> None:
        """Call before each model call."""
        while change := self.recovery.step(self.context()):
            self._apply(change)
        # A run that was pulled must be told where it is now.
        if self._resumes and (reminder := self.recovery.reminder(self.context().transcript)):
            self._note(reminder)
            self.recovery.amend(self.context())

    def answer(self, call: ToolCall, siblings: Sequence[ToolCall] = ()) -> tuple[str, bool]:
        if call.arguments.keys() == {_typed.UNREADABLE}:
            return f"Refused, and nothing has changed. Send just this: {_typed.USAGE[call.tool]}", True
        return self.recovery.answer(call, siblings)

    def submit(self, submission: str | None) -> bool:
        """Whether the run ends. If so, `state` has the submission, which is an earlier one after `restore_best`."""
        self.state["submission"] = submission
        verdict = self.recovery.submit(self.context())
        if verdict.status != "continue":
            self._end(verdict)
        elif verdict.message:
            self._note(verdict.message)
        return verdict.status != "continue"

    def stop(self, entries: list[Entry] | None = None) -> bool:
        """Call when the harness ends the run. Returns whether `state` has the best submission."""
        return self._end(self.recovery.submit(self.context(entries), by_model=False))

    def _end(self, verdict: Verdict) -> bool:
        self.verdict = verdict
        if verdict.message:
            log.warning("%s", clip(verdict.message, 500))
        if self.recovery.rewind_due and (change := self.recovery.step(self.context())):
            self._apply(change)
        return verdict.at_best

    def _apply(self, change: Change) -> None:
        entries = self._agent.entries
        carried = [each for each in self._known.values() if each[1].id in change.carried]
        if change.restore:
            before, self.state = list(entries), dict(change.restore.state)
            entries[:] = self.state.pop("entries")
            self._known = {id(pair[0]): pair for pair in zip(entries, change.restore.transcript, strict=True)}
            self._agent.went_back(before)
        if change.message:
            self._note(change.message)
        for entry, message in carried if change.restore else ():
            entries.append(entry)
            self.record(entry, message)

    def _note(self, text: str) -> None:
        entry = self._agent.new_entry(text)
        self.record(entry, Message(new_id(), "note", text))
        self._agent.add_note(entry)

    def _reopen(self, harness: str, place: Place, config: RewindConfig | None) -> RewindConfig:
        saved = saved_run(self.name)
        if not saved or saved.harness != harness:
            raise RewindError(f"There is no {harness} run called {clip(self.name, 80)}. `agentrewind runs` lists them.")
        if not isinstance(workspace := place.workspace, str):
            move(self.name, workspace.name_or_id if isinstance(workspace, Container) else workspace)
        with suppress(OSError, ValueError, KeyError, TypeError):
            trajectory = json.loads(Path(saved.details["local"]["trajectory"]).read_bytes())
            self.earlier = trajectory if trajectory["info"][KEY]["run"] == self.name else {}
        if not self.earlier:
            log.warning("AgentRewind: the trajectory of %s has gone, so its cost is counted from zero.", self.name)
        has_ended = saved.status in ("finished", "passed", "failed")
        self._details = {"first": saved.details.get("first"), "turn": saved.details.get("turn", 0) + has_ended}
        return config or saved.config


def new_id() -> str:
    return uuid.uuid4().hex[:16]


def result(call: ToolCall, output: str, exit_code: int | None) -> Message:
    """A command's result, without the harness's template around it."""
    if len(output) > _TEXT_LIMIT:
        output = f"{output[: _TEXT_LIMIT // 2]}\n[cut]\n{output[-_TEXT_LIMIT // 2 :]}"
    text = f"{output.strip()}\nExit code {exit_code}.".lstrip() if exit_code else output.strip() or "(no output)"
    return Message(new_id(), "tool", text, answers=call.id, failed=bool(exit_code))


def _variables(run_command: Callable[[str], str]) -> dict[str, str]:
    """So that a check finds the same Python as the agent does, as in an image whose profile activates conda."""
    output = run_command("echo '<<<'; env -0 | base64; echo '>>>'")
    if not (found := re.search(r"<<<([\w+/=\s]+)>>>", output)):
        raise RewindError(f"Cannot read the agent's variables, which checks and services need: {clip(output, 200)}")
    pairs = (os.fsdecode(each).partition("=") for each in b64decode(found[1]).split(b"\0"))
    return {name: value for name, _, value in pairs if name}
