"""A deep agent that can rewind, with a sandbox for each thread. Run `langgraph dev --no-reload` in this directory.

It needs `deepagents`, `langgraph-cli[inmem]` and Docker. It reads MODEL, OPENAI_API_KEY, OPENAI_BASE_URL and
SANDBOX_IMAGE, which needs bash and python3. `docker ps --filter name=sandbox-` lists the containers that it has left.
"""

import os
import subprocess
import threading

from deepagents import create_deep_agent
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_openai import ChatOpenAI

from agentrewind_langgraph import RewindMiddleware

MODEL = ChatOpenAI(model=os.environ["MODEL"])
IMAGE = os.environ.get("SANDBOX_IMAGE", "python:3.12-slim")


def docker(*arguments, input=b""):
    return subprocess.run(["docker", *arguments], input=input, capture_output=True)


class DockerSandbox(BaseSandbox):
    """In place of a provider's backend, such as `DaytonaSandbox`. A thread whose container has gone gets a new one."""

    def __init__(self, thread_id):
        self._name, self._id, self._lock = f"sandbox-{thread_id}", None, threading.Lock()

    @property
    def id(self):
        with self._lock:
            if not self._id:
                options = ["--detach", "--rm", "--init", "--network=none", "--workdir=/workspace"]
                started = docker("run", *options, "--name", self._name, "--entrypoint=sleep", IMAGE, "86400")
                self._id = docker("container", "inspect", "--format={{.Id}}", self._name).stdout.decode().strip()
                if not self._id:
                    raise RuntimeError(started.stderr.decode())
            return self._id

    def execute(self, command, *, timeout=None):
        done = docker("exec", self.id, "timeout", str(timeout or 120), "bash", "-c", command)
        return ExecuteResponse((done.stdout + done.stderr).decode(errors="replace"), done.returncode)

    def upload_files(self, files):
        def upload(path, data):
            done = docker("exec", "--interactive", self.id, "sh", "-c", 'cat >"$0"', path, input=data)
            return FileUploadResponse(path, "permission_denied" if done.returncode else None)

        return [upload(path, data) for path, data in files]

    def download_files(self, paths):
        def download(path):
            done = docker("exec", self.id, "cat", path)
            return FileDownloadResponse(path, *((None, "file_not_found") if done.returncode else (done.stdout,)))

        return [download(path) for path in paths]


def make_agent(config):
    """The server calls this for each run."""
    sandbox = DockerSandbox(config["configurable"].get("thread_id"))
    return create_deep_agent(MODEL, backend=sandbox, middleware=[RewindMiddleware(sandbox)])
