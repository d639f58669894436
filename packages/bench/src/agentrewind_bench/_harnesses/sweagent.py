"""SWE-agent, through `agentrewind sweagent run`."""

import agentrewind_bench._harnesses._quiet  # noqa: F401

# isort: split
import json
import socketserver
import subprocess
import sys
import threading
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import sweagent.run.run_single  # noqa: F401
from swerex.deployment import docker
from swerex.runtime.remote import RemoteRuntime

from agentrewind_bench._assignment import COMMAND_SECONDS, MODEL, MODEL_SECONDS, Assignment
from agentrewind_bench._errors import InfrastructureError

_TEMPLATES = {
    "system_template": "You are a software engineer. Use bash, which starts in the workspace. "
    "When the task is done, call submit.",
    "instance_template": "{{problem_statement}}",
    "next_step_template": "{{observation}}",
    "next_step_no_output_template": "The command printed nothing.",
}
_BROKEN = ("exit_error", "exit_api", "exit_environment_error", "exit_rewind_unfinished")
_RELAY = """
import os, socket, threading
server = socket.create_connection(("127.0.0.1", 8000))
def send():
    for data in iter(lambda: os.read(0, 65536), b""):
        server.sendall(data)
    os._exit(0)
threading.Thread(target=send, daemon=True).start()
with open(1, "wb") as client:
    for data in iter(lambda: server.recv(65536), b""):
        client.write(data)
        client.flush()
os._exit(0)
"""
_START = """
command -v swerex-remote >/dev/null || { echo 'The image has no swerex-remote. Install swe-rex in it.'; exit 1; }
(cd / && exec setsid swerex-remote --host 127.0.0.1 --auth-token "$1" >/dev/null 2>&1) &
timeout 60 bash -c 'until : </dev/tcp/127.0.0.1/8000; do sleep 0.05; done' 2>/dev/null
"""


class _RunningContainer(docker.DockerDeployment):
    """Its `image` names a container that the episode starts and removes."""

    async def start(self) -> None:
        name, token = self._config.image, self._get_token()
        started = subprocess.run(["docker", "exec", name, "bash", "-c", _START, "-", token], capture_output=True)
        if started.returncode:
            raise InfrastructureError(f"SWE-ReX did not start. {(started.stdout + started.stderr).decode()}")
        self._container_name = name  # type: ignore[assignment]
        self._runtime = RemoteRuntime(port=_relay(name), timeout=30, auth_token=token)

    async def is_alive(self, *, timeout: float | None = None) -> Any:
        return await self.runtime.is_alive(timeout=timeout)

    async def stop(self) -> None:
        pass


def _relay(container: str) -> int:
    """A port that leads to SWE-ReX's server, in a container that may have no network."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            command = ["docker", "exec", "--interactive", "--workdir=/", container, "python3", "-ISc", _RELAY]
            subprocess.run(command, stdin=self.request, stdout=self.request)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def work(assignment: Assignment) -> None:
    if not assignment.container:
        raise InfrastructureError("SWE-agent installs its tools under /root, so it cannot run with --local.")
    model = {
        "name": f"openai/{MODEL}",
        "api_base": assignment.model_url,
        "api_key": assignment.key,
        "per_instance_cost_limit": 0,
    }
    tools = {
        # The stock one stages every file, which would change what is verified.
        "bundles": [{"path": str(Path(__file__).with_name("submit"))}],
        "execution_timeout": COMMAND_SECONDS,
        "total_execution_timeout": 10**9,
    }
    config = {
        "agent": {
            "model": model | {"completion_kwargs": {"timeout": MODEL_SECONDS}, "retry": {"retries": 1}},
            "templates": _TEMPLATES,
            "tools": tools,
        },
        "env": {
            "deployment": {"type": "docker", "image": assignment.container},
            "post_startup_commands": [f"cd {assignment.directory}"],
        },
        "problem_statement": {"type": "text", "text": assignment.prompt, "id": "task"},
        "output_dir": str(assignment.state),
        "rewind": assignment.config.model_dump(mode="json", exclude_defaults=True),
        "resume": assignment.resume,
    }
    path = assignment.state / "config.yaml"
    path.write_text(json.dumps(config, ensure_ascii=False))
    sys.argv = ["agentrewind", "sweagent", "run", "--config", str(path)]
    # A config cannot name a class of deployment. This process serves one assignment, so nothing needs the original.
    docker.DockerDeployment = _RunningContainer  # type: ignore[misc]
    try:
        entry_points(group="console_scripts")["agentrewind"].load()()
    except SystemExit as ending:
        if ending.code:
            raise InfrastructureError(str(ending.code)) from ending
    trajectory = json.loads((assignment.state / "task/task.traj").read_bytes())
    if any(status in trajectory["info"]["exit_status"] for status in _BROKEN):
        raise InfrastructureError(f"SWE-agent failed. {trajectory['trajectory'][-1]['thought']}")
