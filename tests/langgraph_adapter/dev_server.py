"""A real `langgraph dev`."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
from langgraph_sdk import get_sync_client


@contextmanager
def dev_server(project, outside, graphs, **variables):
    """Gives a client, once so many graphs are loaded. The store and the log are in `outside`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {
        "AGENTREWIND_STORE": str(outside / "store"),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        **variables,
    }
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with (outside / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=project, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            client = get_sync_client(url=f"http://127.0.0.1:{port}")
            while _loaded(client) < graphs:
                assert process.poll() is None, (outside / "log").read_text()
                time.sleep(0.2)
            yield client
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _loaded(client):
    try:
        return len(client.assistants.search())
    except httpx.TransportError:
        return 0
