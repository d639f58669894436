"""A real PostgreSQL, on a socket of its own."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from glob import glob

from tests.boxes import require
from tests.core.mirror.support import eventually


@contextmanager
def serving():
    """Gives the connection string."""
    found = sorted(glob("/usr/lib/postgresql/*/bin"))
    require(not found and "needs PostgreSQL")
    # Not under pytest's directory, which the server's user may not enter.
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        place = {"cwd": directory, "user": "nobody" if os.geteuid() == 0 else None, "stdout": subprocess.DEVNULL}
        subprocess.run([f"{found[-1]}/initdb", "-N", "-A", "trust", "-U", "test", "data"], check=True, **place)
        with subprocess.Popen(
            [f"{found[-1]}/postgres", "-D", "data", "-F", "-h", "", "-k", directory], **place
        ) as server:
            try:
                address = f"host={directory} user=test dbname=postgres"
                ready = [f"{found[-1]}/pg_isready", "-q", "-d", address]
                eventually(lambda: server.poll() is not None or not subprocess.run(ready).returncode)
                yield address
            finally:
                server.send_signal(signal.SIGINT)
