"""The containers that an agent starts for a test carry a label, by which the test finds them."""

import subprocess
import uuid
from hashlib import sha256

from tests.boxes import docker, require_docker

REX_IMAGE = "agentrewind-test-swerex"


def require_rex():
    require_docker(REX_IMAGE, "tests/sweagent_adapter/build-image")


def _label(directory):
    return f"agentrewind-test={sha256(bytes(directory)).hexdigest()[:16]}"


def options(directory):
    return ["--init", f"--label={_label(directory)}"]


def started(directory):
    """The newest first."""
    return docker("ps", "--all", "--quiet", f"--filter=label={_label(directory)}").split()


def remove(directory):
    if found := started(directory):
        subprocess.run(["docker", "rm", "--force", *found], capture_output=True)


class Server:
    def __init__(self, labelled):
        token = uuid.uuid4().hex
        command = [REX_IMAGE, "swerex-remote", "--auth-token", token]
        self.name = docker("run", "--detach", "--publish=127.0.0.1::8000", *labelled, *command)
        self.address = {"port": int(docker("port", self.name, 8000).rpartition(":")[2]), "auth_token": token}
        self.sh("timeout 60 bash -c 'until : </dev/tcp/127.0.0.1/8000; do sleep 0.05; done' 2>/dev/null")

    def sh(self, script):
        return docker("exec", "--workdir=/", self.name, "bash", "-ec", f"cd /repo 2>/dev/null || true\n{script}")
