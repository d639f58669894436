"""The tools that are compared. Each saves a workspace, and goes back after saving the present."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, Protocol

from agentrewind import Run


class Contender(Protocol):
    def checkpoint(self) -> Any: ...

    def rewind(self, point: Any) -> None: ...

    def close(self) -> None: ...


class AgentRewind:
    def __init__(self, workspace: Path, store: Path, *, journal: bool = True) -> None:
        self._run = Run.open("bench", workspace, store, {"journal": journal})

    def checkpoint(self) -> int:
        return self._run.checkpoint().id

    def rewind(self, point: int) -> None:
        self._run.rewind(point)

    def close(self) -> None:
        self._run.close()


class ShadowGit:
    def __init__(self, workspace: Path, store: Path, *, ignores: bool = False) -> None:
        self._workspace, self._force = workspace, [] if ignores else ["-f"]
        self._environment = {"PATH": os.environ["PATH"], "GIT_DIR": str(store), "GIT_WORK_TREE": str(workspace)}
        self._git("init", "--quiet")

    def checkpoint(self) -> str:
        self._git("add", "-A", *self._force)
        return self._git("write-tree")

    def rewind(self, point: str) -> None:
        self.checkpoint()
        self._git("read-tree", "-u", "--reset", point)

    def close(self) -> None:
        pass

    def _git(self, *arguments: str) -> str:
        return _output(["git", *arguments], self._workspace, self._environment)


class Restic:
    def __init__(self, workspace: Path, store: Path) -> None:
        self._workspace = workspace
        self._environment = {
            "PATH": os.environ["PATH"],
            "RESTIC_REPOSITORY": str(store / "repository"),
            "RESTIC_CACHE_DIR": str(store / "cache"),
            "RESTIC_PASSWORD": "bench",
        }
        self._restic("init")

    def checkpoint(self) -> str:
        return str(json.loads(self._restic("backup", "--json", "--quiet", ".").splitlines()[-1])["snapshot_id"])

    def rewind(self, point: str) -> None:
        raise NotImplementedError("restic restores by rewriting every file, and keeps the files that are new")

    def close(self) -> None:
        pass

    def _restic(self, *arguments: str) -> str:
        return _output(["restic", *arguments], self._workspace, self._environment)


def _output(command: list[str], directory: Path, environment: dict[str, str]) -> str:
    done = subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True, text=True)
    return done.stdout.strip()
