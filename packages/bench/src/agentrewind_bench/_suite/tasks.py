"""Reads a suite in MettleBench's layout."""

import io
import json
import re
import tarfile
from collections.abc import Collection
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._suite import archives
from agentrewind_bench._suite.scripts import commands_of

TRAP = "solution/out_of_order.sh"
_ID = re.compile(r"\w[\w.-]{0,99}", re.ASCII)
_TEXT_LIMIT = 10**7


@dataclass(frozen=True)
class Bundle:
    """All that an episode needs of a task. It has no solution."""

    id: str
    prompt: str
    setup: str | None
    workspace: bytes
    """An archive of `workspace/`."""
    verifier: bytes
    """An archive of `suite/`, which has just this task's verifier and the shared code."""
    trap: tuple[str, ...] = ()
    """The commands that the episode starts with."""

    def digest(self) -> str:
        """Of the contents alone, so that another checkout of the suite has the same."""
        digest = sha256(ascii([self.prompt, self.setup, *self.trap]).encode())
        for data in (self.workspace, self.verifier):
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                for member in archive:
                    content = archive.extractfile(member) if member.isfile() else None
                    digest.update(ascii([member.name, member.size, member.linkname]).encode())
                    digest.update(content.read() if content else b"")
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class Task:
    id: str
    directory: Path
    workspace: Path
    shared: tuple[Path, ...]

    def text(self, name: str) -> str:
        return read_text(self.directory / name)

    def bundle(self, from_trap: bool = False) -> Bundle:
        if self.workspace.is_dir():
            workspace = archives.gather({"workspace": self.workspace})
        else:
            workspace = archives.published_workspace(self.workspace, self.id)
        code = {f"suite/tasks/{path.name}": path for path in self.shared}
        verifier = archives.gather(code | {f"suite/tasks/{self.id}/verifier": self.directory / "verifier"})
        setup = self.text("setup.sh") if (self.directory / "setup.sh").exists() else None
        trap = self._trap() if from_trap else ()
        return Bundle(self.id, self.text("prompt.md").strip(), setup, workspace, verifier, trap)

    def _trap(self) -> tuple[str, ...]:
        if not (path := self.directory / TRAP).is_file():
            raise RewindError(f"--from-trap needs {path}. Add it, or choose other tasks than {self.id} with --task.")
        return commands_of(read_text(path), path)


def read_suite(path: Path, only: Collection[str] = ()) -> list[Task]:
    manifest = path if path.is_file() else path / "manifest.jsonl"
    directories = _read_manifest(manifest)
    if unknown := sorted(set(only) - directories.keys()):
        raise RewindError(f"{manifest} has no task called {clip(unknown[0], 100)}.")
    return [_task(id, each, manifest.parent) for id, each in directories.items() if not only or id in only]


def read_text(path: Path) -> str:
    if not path.is_file():
        raise RewindError(f"There is no file {path}. docs/bench.md gives the layout of a suite.")
    if path.stat().st_size > _TEXT_LIMIT:
        raise RewindError(f"{path} is larger than 10 MB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise RewindError(f"{path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from None


def _read_manifest(manifest: Path) -> dict[str, Path]:
    directories: dict[str, Path] = {}
    for number, line in enumerate(read_text(manifest).split("\n"), 1):
        if not line.strip():
            continue
        where = f"{manifest}, line {number}"
        try:
            entry = json.loads(line)
            id, directory = entry["task_id"], entry["task_dir"].replace("\\", "/")
        except (ValueError, KeyError, TypeError, AttributeError):
            raise RewindError(f'{where} is not like {{"task_id": "name", "task_dir": "tasks/name"}}.') from None
        if type(id) not in (str, int) or not _ID.fullmatch(id := str(id)):
            raise RewindError(f"{where}: {clip(repr(id), 100)} cannot name a task. Use letters, digits, . _ and -.")
        if id.lower() in map(str.lower, directories):
            raise RewindError(f"{where} repeats the task {id}.")
        directories[id] = manifest.parent / directory
        if not directories[id].resolve().is_relative_to(manifest.parent.resolve()) or not directories[id].is_dir():
            raise RewindError(f"{where}: {clip(directory, 100)} is not a directory of the suite.")
    if not directories:
        raise RewindError(f"{manifest} lists no tasks.")
    return directories


def _task(id: str, directory: Path, suite: Path) -> Task:
    read_text(directory / "verifier/verifier.py")
    if not read_text(directory / "prompt.md").strip():
        raise RewindError(f"{directory / 'prompt.md'} is empty.")
    places = [directory / "workspace", *(each / f"{id}.tar.gz" for each in (directory, suite, suite / "workspaces"))]
    if not (workspace := next((place for place in places if place.exists()), None)):
        raise RewindError(f"The task {id} has no workspace. Add {places[0]}/, or {places[-1]}.")
    beside = sorted(directory.parent.iterdir())
    shared = (each for each in beside if not ((each / "prompt.md").exists() or each.name.endswith(".tar.gz")))
    return Task(id, directory, workspace, tuple(shared))
