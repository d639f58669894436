"""Makes a piece of work fail at each of its instants in turn.

By default a sweep takes an even sample. AGENTREWIND_TEST_SWEEP=all takes every instant, in some minutes.
"""

import errno
import os
import signal
import sqlite3
import sys
import tempfile
import traceback
from contextlib import contextmanager

import pytest

import agentrewind
from tests.core.files.engine import in_next_helper, in_this_process

_PRODUCT = os.path.dirname(agentrewind.__file__)
_CHANGING = {
    *("open", "mkdir", "rmdir", "unlink", "rename", "link", "symlink", "chmod", "fchmod", "utime", "flock"),
    *("write", "pwrite", "flush", "truncate", "ftruncate", "posix_fallocate", "connect", "close", "sendall", "recv"),
    *("execute", "executemany", "executescript"),
}


class Fault:
    """Counts the instants that pass while it is armed, and strikes at number `at`."""

    def __init__(self, at=None):
        self.at, self.passed = at, 0

    def due(self):
        self.passed += 1
        return self.passed - 1 == self.at

    @contextmanager
    def armed(self):
        sys.setprofile(self.watch)
        try:
            yield
        finally:
            sys.setprofile(None)


class Kill(Fault):
    """Before each call that can change the disk or a lock. Arm it only inside `in_child`."""

    def watch(self, frame, event, function):
        if event == "c_call" and function.__name__ in _CHANGING and self.due():
            os.kill(os.getpid(), signal.SIGKILL)


class HelperKilled(Fault):
    """Before each call with which the real helper looks, changes or answers. Arm it before a run's first scan."""

    target, number = "os.getpid()", signal.SIGKILL

    @contextmanager
    def armed(self):
        with tempfile.NamedTemporaryFile(delete=False) as tally:
            program = f"""
import os, sys
tally = os.open({tally.name!r}, os.O_WRONLY)
os.unlink({tally.name!r})
def watch(frame, event, function):
    if event == "c_call" and function.__name__ in {_CHANGING | {"lstat", "listdir", "statvfs"}}:
        if os.lseek(tally, 0, os.SEEK_CUR) == {self.at}:
            os.kill({self.target}, {self.number})
        os.write(tally, b".")
sys.setprofile(watch)
"""
            with in_next_helper(program):
                yield
            self.passed = os.fstat(tally.fileno()).st_size


class HostKilledMeanwhile(HelperKilled):
    """The helper is left to itself. Arm it only inside `in_child`."""

    target = "os.getppid()"


class CtrlCMeanwhile(HelperKilled):
    """A real one, while the host waits for the helper."""

    target, number = "os.getppid()", signal.SIGINT


class CtrlC(Fault):
    """Where Python handles a signal: on entering a function, and on returning from one written in C."""

    def watch(self, frame, event, function):
        if event in ("call", "c_return") and _is_product(frame) and self.due():
            raise KeyboardInterrupt("".join(traceback.format_stack(frame, 8)))


class CtrlCInWith(CtrlC):
    """Only as a `with` is entered or left, where it can skip a clean-up. An even sample of all would miss these."""

    def watch(self, frame, event, function):
        if frame.f_code.co_name in ("__enter__", "__exit__"):
            super().watch(frame, event, function)


class FullDisk(Fault):
    """At each call that needs space. Connections must be made inside `installed`."""

    stays_full = False
    _is_armed = False

    @contextmanager
    def armed(self):
        self._is_armed = True
        try:
            yield
        finally:
            self._is_armed = False

    @contextmanager
    def installed(self):
        def no_space():
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def database_full():
            error = sqlite3.OperationalError("database or disk is full")
            error.sqlite_errorname = "SQLITE_FULL"
            return error

        def is_write(_, statement, *values):
            return statement.startswith(("INSERT", "UPDATE", "REPLACE", "DELETE", "CREATE", "COMMIT"))

        def creates(path, flags, *mode):
            return flags & os.O_CREAT and not os.path.exists(path)

        class Connection(sqlite3.Connection):
            execute = self._failing(sqlite3.Connection.execute, database_full, is_write)
            executemany = self._failing(sqlite3.Connection.executemany, database_full, is_write)

        connect = sqlite3.connect
        with pytest.MonkeyPatch.context() as patch:
            in_this_process(patch)
            patch.setattr(sqlite3, "connect", lambda *args, **options: connect(*args, **options, factory=Connection))
            patch.setattr(os, "open", self._failing(os.open, no_space, creates))
            for name in ("pwrite", "fsync", "mkdir", "rename", "link", "symlink"):
                patch.setattr(os, name, self._failing(getattr(os, name), no_space, lambda *_: True))
            yield

    def _failing(self, function, error, needs_space):
        def call(*args, **options):
            if self._is_armed and needs_space(*args) and (self.due() or (self.stays_full and self.passed > self.at)):
                raise error()
            return function(*args, **options)

        return call


class DiskStaysFull(FullDisk):
    @property
    def stays_full(self):
        return self.at is not None


def _is_product(frame):
    """Or a library call that it made, as `with` makes one to enter and to leave."""
    return any(each and each.f_code.co_filename.startswith(_PRODUCT) for each in (frame, frame.f_back))


def in_child(fault, work):
    """Tells `fault` how many instants passed, unless it struck."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            work()
            os.write(writing, b"%d" % fault.passed)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading) as pipe:
        fault.passed = int(pipe.read() or fault.at + 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)


def sweep(kind, trial, sample):
    """Call `trial` with a fault for each instant. It sets the scene, arms the fault and checks what is left."""
    trial(kind())  # Imports and caches would inflate the count.
    trial(counted := kind())
    assert counted.passed > 3
    everything = os.environ.get("AGENTREWIND_TEST_SWEEP") == "all"
    for at in range(0, counted.passed, 1 if everything else -(-counted.passed // sample)):
        try:
            trial(kind(at))
        except BaseException as error:
            error.add_note(f"{kind.__name__} at instant {at} of {counted.passed}")
            raise
