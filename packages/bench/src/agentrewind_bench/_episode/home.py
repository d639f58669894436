"""An episode's scratch directory. It holds the store, the harness's state and, with --local, the workspace."""

import gzip
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from agentrewind_bench._episode.result import Submission
from agentrewind_bench._suite import archives


class FinalState(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """Where a Continue episode got stuck. The store in it has the container's files."""

    home: Path
    """A run is bound to its paths and its container's name, so a copy must have the same."""
    run: str
    failure: Submission
    archive: bytes

    @classmethod
    def save(cls, home: Path, run: str, failure: Submission) -> "FinalState":
        archive = gzip.compress(archives.pack(home, os.listdir(home)), compresslevel=1)
        return cls(home=home, run=run, failure=failure, archive=archive)

    def restore(self) -> None:
        archives.unpack(gzip.decompress(self.archive), self.home)


def path_for(sweep: str, episode: str) -> Path:
    return Path(tempfile.gettempdir(), f"agentrewind-bench-{os.getuid()}-{sweep}", f"{sweep}-{episode}").resolve()


@contextmanager
def occupied(home: Path) -> Iterator[None]:
    """Empty at first. The two arms of a paired recovery take turns, as do a retry and what it replaces."""
    home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Fails unless the directory is this user's.
    home.parent.chmod(0o700)
    with FileLock(f"{home}.lock"):
        _remove(home)
        home.mkdir()
        try:
            yield
        finally:
            _remove(home)


def remove_all(sweep: str) -> None:
    _remove(path_for(sweep, "").parent)


def _remove(directory: Path) -> None:
    """By way of a temporary directory, whose clean-up copes with whatever permissions the agent has set."""
    with suppress(FileNotFoundError), tempfile.TemporaryDirectory(dir=directory.parent) as bin:
        directory.rename(Path(bin, "removed"))
