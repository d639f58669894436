"""The documented Dockerfile, on the SDK of the web app, whose backend is the client."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import pytest
from openhands.sdk import Agent

from agentrewind_openhands import RewindAgent
from tests.boxes import docker, require_docker
from tests.openhands_adapter.chat import FINISH, output, typed
from tests.openhands_adapter.servers import VARIABLES, Remote, free_port, serving
from tests.script import last, rewind

pytestmark = [pytest.mark.web_app_only, pytest.mark.xdist_group("web-app"), pytest.mark.timeout(900)]

PACKAGES = Path(__file__).parents[2] / "packages"
BASE, IMAGE = "agentrewind-test-openhands-base", "agentrewind-test-openhands"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require_docker(BASE, "tests/openhands_adapter/build-image")
    dockerfile = PACKAGES / "openhands_adapter/Dockerfile"
    docker("build", "--network=host", "--build-arg", f"BASE={BASE}", "--tag", IMAGE, "--file", dockerfile, PACKAGES)
    name = f"agentrewind-test-{uuid.uuid4().hex[:12]}"
    # The host's network, so that the server and the scripted model both stay on loopback.
    command = ["docker", "run", "--rm", "--network=host", "--name", name]
    command += [
        *(f"--env={key}={value}" for key, value in VARIABLES.items()),
        "--env=LITELLM_LOCAL_MODEL_COST_MAP=True",
    ]
    try:
        with serving([*command, IMAGE], free_port(), tmp_path_factory.mktemp("container") / "log") as url:
            yield url
    finally:
        subprocess.run(["docker", "rm", "--force", name], capture_output=True)


@pytest.mark.parametrize("build", [RewindAgent, Agent], ids=["RewindAgent", "plugin"])
def test_a_conversation_in_the_container_rewinds(server, model, build):
    directory = f"/workspace/{build.__name__}"
    with Remote(server, model, directory, build) as remote:
        requests = remote.play(
            typed("MODE=good; touch good"),
            typed("MODE=bad; rm good; touch bad; nohup sleep 300 >/dev/null & echo $! > /tmp/pid"),
            rewind(1, "Keep good."),
            typed('echo $MODE $(ls) $(kill -0 "$(cat /tmp/pid)" 2>/dev/null && echo running) $(id -un)'),
            FINISH,
        )
        assert requests[3]["messages"][:-1] == requests[1]["messages"]
        assert output(requests[4]) == "good good openhands"
        assert "It was fine." in last(remote.play(FINISH, say="/rewind 2 It was fine.")[0])
        assert remote.sh(f"ls {directory}") == "bad\n"
        assert directory in remote.sh("agentrewind runs --json")
        events = httpx.get(f"{server}/api/conversations/{remote.conversation.id}/events/search").json()["items"]
    assert any(event.get("tool_name") == "rewind" for event in events)
    assert read_by_the_backend(events) == len(events)


def read_by_the_backend(events):
    """The web app's backend validates each event, and does not have this package."""
    program = """
import json, sys
import openhands.app_server.event_callback.webhook_router as router
print(len([router.Event.model_validate(each) for each in json.load(sys.stdin)]))
assert "agentrewind_openhands" not in sys.modules
"""
    return int(
        subprocess.check_output([sys.executable, "-c", program], input=json.dumps(events), text=True).split()[-1]
    )
