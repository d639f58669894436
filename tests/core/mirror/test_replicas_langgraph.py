"""Replicas of a LangGraph agent, which share its checkpointer."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from agentrewind import RewindError
from tests.command import in_process
from tests.core.mirror import postgres, seaweed
from tests.core.mirror.replicas import Network
from tests.langgraph_adapter import agents
from tests.langgraph_adapter.test_threads import runs
from tests.oracle import listing
from tests.script import Call, Failure, ScriptedModel, assert_no_orphans, everything, last, meanwhile, rewind, sh

CUT_SHORT, ELSEWHERE = "The last turn was cut short", "not in this store"
each_adapter = pytest.mark.parametrize("build", [agents.with_middleware, agents.own_graph], ids=["middleware", "graph"])


@pytest.fixture
def model():
    with ScriptedModel() as server:
        yield server


def names(directory):
    return sorted(os.listdir(directory))


def results(request):
    return [each for each in request["messages"] if each["role"] == "tool"]


@pytest.mark.xdist_group("s3")
def test_two_servers_alternate_and_one_outlives_the_other(endpoint, key, model, tmp_path):
    from langgraph.checkpoint.postgres import PostgresSaver

    config = {"mirror": f"s3://{seaweed.BUCKET}/{tmp_path.name}", "replicas": True, "claim_timeout": 3}
    one, two, seen = tmp_path / "one", tmp_path / "two", {}
    one.mkdir()
    with ExitStack() as stack:
        database = stack.enter_context(postgres.serving())
        with PostgresSaver.from_conn_string(database) as saver:
            saver.setup()

        def start(workspace):
            command = [sys.executable, "-m", "tests.core.mirror.server", model.url, database, workspace]
            variables = os.environ | {"AWS_ENDPOINT_URL": endpoint, "AGENTREWIND_STORE": f"{workspace}-store"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            server = subprocess.Popen(
                [*command, json.dumps(config)], cwd=Path(__file__).parents[3], env=variables, **pipes
            )
            stack.enter_context(server)
            stack.callback(server.kill)
            return server

        def turn(server, text, *script):
            model.script += script
            print(text, file=server.stdin, flush=True)
            return server.stdout.readline().strip()

        first, second = start(one), start(two)
        done = meanwhile(lambda: seen.update(first=listing(one)), "Done.")
        assert turn(first, "Write a plan.", sh("echo plan > plan"), done) == "finished"
        assert turn(second, "Build it.", sh("cat plan; echo code > code"), "Done.") == "finished"
        assert last(model.requests[-1]) == "plan\n"
        assert turn(first, "Test it.", sh("cat code; rm plan"), sh("touch half; kill -9 $PPID")) == ""
        assert last(model.requests[-1]) == "code\n"
        assert first.wait() == -signal.SIGKILL

        woken = meanwhile(lambda: seen.update(woken=names(two)), rewind(1, "Keep the plan."))
        done = meanwhile(lambda: seen.update(rewound=listing(two)), "Done.")
        assert turn(second, "Are you there?", woken, done) == "finished"

    *_, after_kill, after_rewind = model.requests
    assert_no_orphans(after_kill)
    assert CUT_SHORT in everything(after_kill)
    assert "Test it." in everything(after_kill)
    assert "Are you there?" in everything(after_kill)
    # The step that removed the plan was on its way to the mirror. It is in both places, or in neither.
    assert (len(results(after_kill)), seen["woken"]) in [(3, ["code"]), (2, ["code", "plan"])]
    assert after_rewind["messages"][:-1] == model.requests[1]["messages"]
    assert "Keep the plan." in last(after_rewind)
    assert "Are you there?" in last(after_rewind)
    assert seen["rewound"] == seen["first"]


@pytest.fixture
def take_turn(build, model, tmp_path, monkeypatch):
    saver = InMemorySaver()

    def take(replica, config, text, *script, directory=None, tools=()):
        workspace = tmp_path / (directory or replica)
        workspace.mkdir(exist_ok=True)
        monkeypatch.setenv("AGENTREWIND_STORE", str(tmp_path / f"{replica}-store"))
        model.script += script
        build(model.url, workspace, saver, config, tools=tools).invoke(text and agents.task(text), agents.thread())
        return names(workspace)

    return take


@each_adapter
@pytest.mark.parametrize(
    ("end", "text"), [("Done.", "Fourth."), (Failure(400, "No."), None)], ids=["message", "resume"]
)
def test_a_thread_that_is_ahead_of_the_mirror_goes_back(take_turn, model, url, monkeypatch, end, text):
    config, network = {"mirror": url, "replicas": True, "claim_timeout": 1}, Network(monkeypatch)
    take_turn("a", config, "First.", sh("touch one"), "Done.")
    assert take_turn("b", config, "Second.", sh("touch two"), "Done.") == ["one", "two"]
    with pytest.raises(RewindError, match=r"not in the mirror|has run out"):
        take_turn("a", config, "Third.", meanwhile(network.cut, sh("touch lost")), sh("touch more"), end)
    model.script.clear()
    assert take_turn("b", config, text, "Done.") == ["one", "two"]
    said = everything(model.requests[-1])
    assert [said.count(each) for each in ("Third.", CUT_SHORT, "Fourth.")] == [1, 1, bool(text)]
    assert len(results(model.requests[-1])) == 2
    assert take_turn("a", config, "Fifth.", rewind(1), "Done.") == ["one"]
    assert len(results(model.requests[-1])) == 1
    assert ELSEWHERE not in "".join(map(everything, model.requests))


@each_adapter
def test_a_new_message_drops_the_call_that_a_replica_died_in(take_turn, model, url, monkeypatch):
    @tool
    def deploy() -> str:
        """Deploy."""
        network.cut()
        raise ZeroDivisionError

    # As an effect, the call is in the mirror before it runs.
    config = {"mirror": url, "replicas": True, "claim_timeout": 1, "effects": [{"tool": "deploy"}]}
    network = Network(monkeypatch)
    with pytest.raises(RewindError, match=r"not in the mirror|has run out"):
        take_turn("a", config, "First.", sh("touch one"), Call("deploy", {}), tools=[deploy])
    assert take_turn("b", config, "Second.", "Done.") == ["one"]
    said = everything(model.requests[-1])
    assert [said.count(each) for each in (CUT_SHORT, "still stands: deploy(", "Second.")] == [1, 1, 1]


@each_adapter
def test_without_replicas_a_thread_that_moves_is_told_each_time(take_turn, model, warnings):
    for replica, moves in (("a", 0), ("b", 1), ("b", 1), ("a", 2)):
        take_turn(replica, None, "Go on.", sh("touch file"), "Done.", directory="shared")
        assert everything(model.requests[-1]).count(ELSEWHERE) == moves
        assert sum(ELSEWHERE in each for each in warnings()) == moves


@each_adapter
def test_one_replica_pauses_and_another_resumes_and_travels_in_time(build, model, url, tmp_path, monkeypatch):
    @tool
    def ask() -> str:
        """Ask the user."""
        return interrupt("May I?")

    def on(replica, given, config):
        (tmp_path / replica).mkdir(exist_ok=True)
        monkeypatch.setenv("AGENTREWIND_STORE", str(tmp_path / f"{replica}-store"))
        graph = build(model.url, tmp_path / replica, saver, {"mirror": url, "replicas": True}, tools=[ask])
        asyncio.run(graph.ainvoke(given, config))
        return graph

    saver = InMemorySaver()
    model.script += [sh("touch one"), sh("touch two"), Call("ask", {}), sh("touch three"), "Done.", "Done again."]
    on("a", agents.task(), agents.thread())
    graph = on("b", Command(resume="Yes."), agents.thread())
    assert names(tmp_path / "b") == ["one", "three", "two"]
    assert results(model.requests[3])[-1]["content"] == "Yes."
    history = graph.get_state_history(agents.thread())
    early = next(each for each in history if each.next == ("model",) and len(each.values["messages"]) == 3)
    on("c", None, early.config)
    assert names(tmp_path / "c") == ["one"]
    assert len(results(model.requests[-1])) == 1
    assert CUT_SHORT not in "".join(map(everything, model.requests))


def team(url, workspace, saver, config):
    agent = agents.with_middleware(url, workspace, None, config)
    return StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent").compile(checkpointer=saver)


def test_a_team_that_is_behind_keeps_another_replicas_turn(model, url, tmp_path):
    saver, config = InMemorySaver(), {"mirror": url, "replicas": True}
    (workspace := tmp_path / "a").mkdir()
    graph = team(model.url, workspace, saver, config)
    model.script += [sh("touch one"), "Done.", sh("touch precious"), "Done.", "Done."]
    graph.invoke(agents.task("First."), agents.thread())
    early = saver.get_tuple(agents.thread()).checkpoint["id"]
    graph.invoke(agents.task("Second."), agents.thread())
    for namespace in saver.storage["1"].values():
        for later in [each for each in namespace if each > early]:
            del namespace[later]
    graph.invoke(agents.task("Late."), agents.thread())
    assert names(workspace) == ["one", "precious"]
    assert len(results(model.requests[-1])) == 2


def test_a_team_takes_back_its_own_failed_work_unless_the_thread_has_forked(model, url, tmp_path):
    (workspace := tmp_path / "a").mkdir()
    graph = team(model.url, workspace, InMemorySaver(), {"mirror": url, "replicas": True})
    model.script += [sh("touch one"), "Done.", sh("touch failed"), Failure(500, "Down."), "Done."]
    graph.invoke(agents.task("First."), agents.thread())
    with pytest.raises(Exception, match="Down"):
        graph.invoke(agents.task("Second."), agents.thread())
    stale = graph.get_state(agents.thread()).config
    graph.invoke(agents.task("Third."), agents.thread())
    assert names(workspace) == ["one"]
    assert "touch failed" not in str(model.requests[-1]["messages"])

    model.script += [sh("touch precious"), "Done.", "Done."]
    graph.invoke(agents.task("Fourth."), agents.thread())
    # As a replica that wakes up late does.
    graph.update_state(stale, None, "agent")
    graph.invoke(agents.task("Late."), agents.thread())
    assert names(workspace) == ["one", "precious"]


def test_a_team_that_read_the_thread_too_early_keeps_the_turn_that_then_finished(model, url, tmp_path, monkeypatch):
    (workspace := tmp_path / "a").mkdir()
    saver, early = InMemorySaver(), []
    graph = team(model.url, workspace, saver, {"mirror": url, "replicas": True})
    reads = meanwhile(lambda: early.append(saver.get_tuple(agents.thread())), "Done.")
    model.script += [sh("touch one"), "Done.", sh("touch precious"), reads, "Done."]
    graph.invoke(agents.task("First."), agents.thread())
    graph.invoke(agents.task("Second."), agents.thread())
    read = saver.get_tuple
    monkeypatch.setattr(saver, "get_tuple", lambda config: early.pop() if early else read(config))
    graph.invoke(agents.task("Late."), agents.thread(), durability="exit")
    assert names(workspace) == ["one", "precious"]


def test_a_replay_that_has_finished_does_not_excuse_a_later_stale_read(model, url, tmp_path, monkeypatch):
    (workspace := tmp_path / "a").mkdir()
    saver = InMemorySaver()
    agent = agents.with_middleware(model.url, workspace, saver, {"mirror": url, "replicas": True})
    model.script += [sh("touch one"), "Done.", "Again.", sh("touch precious"), "Done.", "Done."]
    agent.invoke(agents.task(), agents.thread())
    agent.invoke(None, next(each for each in agent.get_state_history(agents.thread()) if "model" in each.next).config)
    read, early = saver.get_tuple, [saver.get_tuple(agents.thread())]
    agent.invoke(agents.task("Second."), agents.thread())
    monkeypatch.setattr(saver, "get_tuple", lambda config: early.pop() if early else read(config))
    agent.invoke(agents.task("Late."), agents.thread())
    assert names(workspace) == ["one", "precious"]


@pytest.mark.parametrize("is_then_rewound", [False, True])
def test_a_replay_that_pauses_for_approval_is_still_time_travel(model, url, tmp_path, is_then_rewound):
    (workspace := tmp_path / "a").mkdir()
    config, asks = {"mirror": url, "replicas": True}, HumanInTheLoopMiddleware({"shell": True})
    agent = agents.with_middleware(model.url, workspace, InMemorySaver(), config, more=[asks])
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    model.script += [sh("touch one"), sh("touch bad"), "Done.", "Done."]
    agent.invoke(agents.task(), agents.thread())
    agent.invoke(approval, agents.thread())
    point = agent.get_state(agents.thread()).config
    agent.invoke(approval, agents.thread())
    assert "__interrupt__" in agent.invoke(None, point)
    if is_then_rewound:
        in_process("rewind", runs()[0]["name"], 0)
    agent.invoke(Command(resume={"decisions": [{"type": "reject", "message": "Not that."}]}), agents.thread())
    assert names(workspace) == ([] if is_then_rewound else ["one"])
    assert is_then_rewound or "Not that." in last(model.requests[-1])


def test_a_teams_edited_task_that_pauses_before_its_agent_is_still_time_travel(model, url, tmp_path):
    (workspace := tmp_path / "a").mkdir()
    agent = agents.with_middleware(model.url, workspace, None, {"mirror": url, "replicas": True})
    nodes = [("gate", lambda state: interrupt("Go?") and None), ("agent", agent)]
    graph = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "gate").compile(checkpointer=InMemorySaver())

    def approved(text, config):
        graph.invoke(agents.task(text), config)
        graph.invoke(Command(resume="Yes."), agents.thread())
        return graph.get_state(agents.thread()).config

    model.script += [sh("touch one"), "Done.", sh("touch bad"), "Done.", "Done."]
    point = approved("First.", agents.thread())
    approved("Second.", agents.thread())
    approved("Second, edited.", point)
    assert names(workspace) == ["one"]
    assert "touch bad" not in str(model.requests[-1]["messages"])


@pytest.mark.parametrize("has_replicas", [False, True])
def test_a_thread_that_is_older_than_its_run_lacks_nothing(model, url, tmp_path, has_replicas):
    saver, config = InMemorySaver(), {"mirror": url, "replicas": has_replicas}
    (workspace := tmp_path / "a").mkdir()
    model.script += ["Done.", "Done."]
    agents.loop(model.url, workspace).compile(checkpointer=saver).invoke(agents.task(), agents.thread())
    agents.own_graph(model.url, workspace, saver, config).invoke(agents.task("Next."), agents.thread())
    assert ELSEWHERE not in everything(model.requests[-1])
