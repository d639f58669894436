"""The directories that probes keep in the store: scratch copies, and files that a probe in place overwrote."""

import fcntl
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agentrewind._environment.processes.probe_commands import stop_leftovers
from agentrewind._sandbox.guest.copying import remove
from agentrewind._sandbox.workspace import reach
from agentrewind._store import tables
from agentrewind._store.store import Store

_SCRATCH, _OVERWRITTEN = "scratch", "overwritten"


@contextmanager
def scratch_directory(store: Path) -> Iterator[Path]:
    """It is locked for as long as it is in use. Its name is the owner of its commands."""
    (store / _SCRATCH).mkdir(mode=0o700, exist_ok=True)
    _remove_abandoned(store)
    directory = store / _SCRATCH / uuid.uuid4().hex
    with ExitStack() as stack:
        with _locked(directory.parent):
            directory.mkdir(mode=0o700)
            stack.enter_context(_locked(directory))
        try:
            yield directory
        finally:
            # The next probe, or `gc`, tries again.
            with suppress(OSError):
                remove(directory)


def directory_for_overwritten(store: Path, run: str) -> Path:
    (store / _OVERWRITTEN).mkdir(mode=0o700, exist_ok=True)
    return store / _OVERWRITTEN / run / f"{time.strftime('%Y-%m-%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"


def sweep(store: Store) -> None:
    """Remove what killed probes and dropped runs have left."""
    _remove_abandoned(store.path)
    directories = list(store.path.glob(f"{_OVERWRITTEN}/*"))
    with store.using():
        runs = {run.id for run in tables.runs(store.db)} if directories else ()
    for directory in directories:
        if directory.name not in runs:
            remove(directory)


def _remove_abandoned(store: Path) -> None:
    for directory in store.glob(f"{_SCRATCH}/*"):
        with suppress(OSError), ExitStack() as stack:
            with _locked(directory.parent):
                stack.enter_context(_locked(directory, fcntl.LOCK_NB))
            with closing(reach(directory)) as sandbox:
                stop_leftovers(sandbox, [directory.name])
            remove(directory)


@contextmanager
def _locked(directory: Path, flags: int = 0) -> Iterator[None]:
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(fd)
