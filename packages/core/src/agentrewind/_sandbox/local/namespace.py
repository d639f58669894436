"""Runs a command in a private mount namespace, where a copy of a directory is at the path of the real one."""

import marshal
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from agentrewind._sandbox.local import helpers

# Read now, as a process that gives up root may lose access to where it is installed.
_PROGRAM = Path(__file__).with_name("private_mounts.py").read_bytes()


class Layer(NamedTuple):
    """A real path, shown so that no write reaches it."""

    sources: list[bytes]
    """The last is the real one, and those before it lie on top."""
    target: bytes
    changes: bytes
    """Has the directories `upper` and `work`, which take the writes. Without overlayfs, writing fails instead."""
    hidden: list[bytes]
    """What to remove once it is mounted."""
    is_writable: bool = True


class Namespace:
    def __init__(self, directory: Path, copy: bytes, path: bytes) -> None:
        """`directory` is for this object's own files."""
        self._layout, self._report, self._copy, self._path = directory / "layout", directory / "failure", copy, path
        self._program = directory / "private_mounts.py"

    def launcher(self, layers: Sequence[Layer]) -> list[str]:
        """The words to put before a command."""
        layout = self._copy, self._path, list(map(tuple, layers)), os.fsencode(self._report)
        self._layout.write_bytes(marshal.dumps(layout, 2))
        self._program.write_bytes(_PROGRAM)
        self._report.write_text("its launcher did not start")
        python = next((each for each in helpers.pythons() if os.access(each, os.X_OK)), sys.executable)
        return [python, "-I", "-S", "-B", str(self._program), str(self._layout)]

    def failure(self) -> str | None:
        """Why the last command was never started, if it was not."""
        return self._report.read_text(errors="replace") or None


@cache
def obstacle() -> str | None:
    """Why this process cannot have such a namespace. Only trying tells."""
    if sys.platform != "linux":
        return "they exist only on Linux"
    try:
        with tempfile.TemporaryDirectory(prefix="agentrewind-") as directory:
            trial = Namespace(Path(directory), os.fsencode(directory), os.fsencode(directory))
            subprocess.run([*trial.launcher([]), "/bin/sh", "-c", ":"], capture_output=True, check=False)
            return trial.failure()
    except OSError as error:
        return str(error)
