"""A sweep's output directory, which is all that a resume or a report needs."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._episode.home import FinalState
from agentrewind_bench._episode.result import Result
from agentrewind_bench._episode.settings import Settings

type Key = tuple[str, str, int]
"""Task, strategy and repeat."""

_FORMAT = 1


class Header(BaseModel):
    format: int = _FORMAT
    id: str
    settings: Settings
    tasks: dict[str, str]
    """A digest of each."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def claimed(self, settings: Settings, digests: Mapping[str, str]) -> Iterator[str]:
        """Starts the sweep, or checks that this is the same one. Gives its id."""
        path = self.path / "sweep.json"
        if not path.exists() and self.path.exists() and any(each[0] != "." for each in os.listdir(self.path)):
            raise RewindError(f"{self.path} holds other files. Name a new directory with --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise RewindError(f"Another `bench run` is writing to {self.path}.") from None
        with lock:
            header = self.header() if path.exists() else Header(id=uuid.uuid4().hex[:10], settings=settings, tasks={})
            self._require_same(header, settings, digests)
            header.settings, header.tasks = settings, {**header.tasks, **digests}
            _write(path, header)
            yield header.id

    def header(self) -> Header:
        if not (path := self.path / "sweep.json").exists():
            raise RewindError(f"{self.path} has no sweep.json, so it is not the output of `agentrewind bench run`.")
        header = _read(path, Header)
        if header.format > _FORMAT:
            raise RewindError(f"{self.path} was written by a later AgentRewind. Upgrade this one.")
        return header

    def results(self) -> dict[Key, Result]:
        """Without their messages, which would not fit in memory."""
        results = (_read(path, Result) for path in sorted(self.path.glob("episodes/[!.]*.json")))
        return {(each.task, each.strategy, each.repeat): each.model_copy(update={"messages": []}) for each in results}

    def spent_in_vain(self) -> float:
        """The cost of episodes that ended in an error and have been run again."""
        return sum(_read(path, Result).cost or 0 for path in self.path.glob("errors/[!.]*.json"))

    def save(self, result: Result, final_state: FinalState | None) -> None:
        if final_state:
            _write(self._state(result.task, result.repeat), final_state)
        path = self.path / f"episodes/{result.task}.{result.strategy}.{result.repeat}.json"
        if path.exists() and (error := _read(path, Result)).usage.total:
            _write(self.path / f"errors/{path.stem}.{uuid.uuid4().hex[:6]}.json", error)
        _write(path, result)

    def final_state(self, task: str, repeat: int) -> FinalState:
        if not (path := self._state(task, repeat)).exists():
            raise RewindError(f"{path} has gone. Remove episodes/{task}.continue.{repeat}.json to make it again.")
        return _read(path, FinalState)

    def _state(self, task: str, repeat: int) -> Path:
        return self.path / f"states/{task}.{repeat}.json"

    def _require_same(self, header: Header, settings: Settings, digests: Mapping[str, str]) -> None:
        advice = "Its episodes would not be comparable, so name another directory with --out."
        # A wrong name or option that failed every episode can be corrected in place.
        judged = {task for (task, *_), result in self.results().items() if result.success is not None}
        if judged and header.settings.start != settings.start:
            began = "with" if header.settings.from_trap else "without"
            raise RewindError(f"The sweep in {self.path} began {began} --from-trap. {advice}")
        for name, old in header.settings if judged else ():
            if (new := getattr(settings, name)) != old:
                change = f"--{name.replace('_', '-')} {clip(str(old), 100)}, not {clip(str(new), 100)}"
                raise RewindError(f"The sweep in {self.path} has {change}. {advice}")
        for task, digest in digests.items():
            if task in judged and header.tasks.get(task) != digest:
                raise RewindError(f"The task {task} has changed since the sweep in {self.path} began. {advice}")


def _read[T: BaseModel](path: Path, kind: type[T]) -> T:
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        raise RewindError(f"{path} is damaged ({clip(str(error), 200)}). Restore or remove it.") from None


def _write(path: Path, value: BaseModel) -> None:
    """Whole or not at all."""
    path.parent.mkdir(exist_ok=True)
    with open(partial := path.with_name(f".{path.name}"), "w") as file:
        json.dump(value.model_dump(mode="json"), file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
