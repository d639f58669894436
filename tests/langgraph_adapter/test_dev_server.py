"""A real `langgraph dev`, with the project as the workspace."""

import json
import threading
from contextlib import contextmanager

import pytest

from tests.core.mirror.support import eventually
from tests.langgraph_adapter.agents import task
from tests.langgraph_adapter.dev_server import dev_server
from tests.script import Hangup, ScriptedModel, last, meanwhile, rewind, sh

GRAPHS = """
from langgraph_swarm import create_swarm
from tests.langgraph_adapter import agents

middleware = agents.with_middleware({url!r}, ".", None)
rewindable = agents.own_graph({url!r}, ".", None)
team = create_swarm([agents.with_middleware({url!r}, ".", None, name="a")], default_active_agent="a").compile()
"""

pytestmark = pytest.mark.xdist_group("dev-server")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project, outside = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("outside")
    with ScriptedModel() as model:
        (project / "graphs.py").write_text(GRAPHS.format(url=model.url))
        graphs = {name: f"./graphs.py:{name}" for name in ("middleware", "rewindable", "team")}
        (project / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
        with dev_server(project, outside, len(graphs)) as client:
            yield client, model, project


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


@pytest.mark.parametrize("graph", ["middleware", "rewindable", "team"])
def test_a_run_that_the_server_rolls_back_takes_its_files_along(server, graph):
    client, model, project = server
    thread, log = client.threads.create()["thread_id"], project / f"{graph}.log"

    @contextmanager
    def stuck_after(word):
        is_asked, may_reply = threading.Event(), threading.Event()
        model.script += [sh(f"echo {word} >> {log}"), meanwhile(lambda: is_asked.set() or may_reply.wait(60), Hangup())]
        run = client.runs.create(thread, graph, input=task())
        assert is_asked.wait(60)
        try:
            yield run["run_id"]
        finally:
            may_reply.set()

    with stuck_after("first") as run:
        assert log.exists()
        client.runs.cancel(thread, run, action="rollback")
        eventually(lambda: not log.exists())

    model.script += [sh(f"echo kept >> {log}"), "Done."]
    client.runs.wait(thread, graph, input=task())
    with stuck_after("later"):
        (project / f"{graph}.mine").touch()
        model.script += [sh(f"cat {log}"), "Done."]
        client.runs.wait(thread, graph, input=task("Instead."), multitask_strategy="rollback")
    assert last(model.requests[-1]).split() == ["kept"]
    assert "later" not in str(model.requests[-1])
    assert (project / f"{graph}.mine").exists()


def test_a_thread_that_the_server_has_lost_or_interrupted_keeps_its_files(server):
    client, model, project = server
    thread = client.threads.create()["thread_id"]
    is_asked, may_reply = threading.Event(), threading.Event()
    model.script += [sh("touch precious"), meanwhile(lambda: is_asked.set() or may_reply.wait(60), Hangup()), "Done."]
    run = client.runs.create(thread, "middleware", input=task())
    assert is_asked.wait(60)
    client.runs.cancel(thread, run["run_id"], wait=True)
    may_reply.set()
    client.threads.delete(thread)
    client.runs.wait(thread, "middleware", input=task(), if_not_exists="create")
    assert (project / "precious").exists()
