"""A real `langgraph dev`, with the project as the workspace."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.langgraph_adapter.agents import task
from tests.script import ScriptedModel, last, rewind, sh

GRAPHS = """
from tests.langgraph_adapter import agents

middleware = agents.with_middleware({url!r}, ".", None)
rewindable = agents.own_graph({url!r}, ".", None)
"""

pytestmark = pytest.mark.xdist_group("dev-server")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project, outside = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("outside")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {
        "AGENTREWIND_STORE": str(outside / "store"),
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "LANGGRAPH_NO_VERSION_CHECK": "true",
    }
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with ScriptedModel() as model, (outside / "log").open("w") as log:
        (project / "graphs.py").write_text(GRAPHS.format(url=model.url))
        graphs = {name: f"./graphs.py:{name}" for name in ("middleware", "rewindable")}
        (project / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
        process = subprocess.Popen(command, cwd=project, env=environment, stdout=log, stderr=log, process_group=0)
        try:
            client = get_sync_client(url=f"http://127.0.0.1:{port}")
            while not ready(client):
                assert process.poll() is None, (outside / "log").read_text()
                time.sleep(0.2)
            yield client, model, project
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ready(client):
    try:
        return len(client.assistants.search()) == 2
    except httpx.TransportError:
        return False


@pytest.mark.parametrize("graph", ["middleware", "rewindable"])
def test_a_rewind_streams_and_leaves_the_servers_state_alone(server, graph):
    client, model, project = server
    model.requests.clear()
    model.script += [sh(f"touch junk .langgraph_api/{graph}"), rewind(0, "No junk."), "Done."]
    thread = client.threads.create()["thread_id"]
    parts = list(client.runs.stream(thread, graph, input=task(), stream_mode=["custom", "messages-tuple"]))
    assert not [part.data for part in parts if part.event == "error"]
    assert [part.data["type"] for part in parts if part.event == "custom"] == ["agentrewind.rewind", "agentrewind.end"]
    assert not (project / "junk").exists()
    assert (project / ".langgraph_api" / graph).exists()
    assert model.requests[2]["messages"][:-1] == model.requests[0]["messages"]
    state = client.threads.get_state(thread)["values"]
    assert [message["content"] for message in state["messages"]] == ["Do the task.", last(model.requests[2]), "Done."]


@pytest.mark.parametrize("graph", ["middleware", "rewindable"])
def test_time_travel_through_the_api_brings_the_files_along(server, graph):
    client, model, project = server
    model.script += [sh(f"echo 1 >> {graph}"), sh(f"echo 2 >> {graph}"), "Done.", "Done."]
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, graph, input=task())
    history = client.threads.get_history(thread, limit=100)
    state = next(each for each in history if len(each["values"].get("messages", ())) == 3)
    client.runs.wait(thread, graph, checkpoint=state["checkpoint"])
    assert (project / graph).read_text() == "1\n"
