"""Threads, workspaces, and LangGraph's own files inside a workspace."""

import asyncio
import json
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
from langchain.agents import create_agent
from langchain_core.tools import BaseTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from agentrewind import RewindError
from agentrewind._run.live import LiveRun
from agentrewind_langgraph import RewindMiddleware, _executor_jobs, _host, rewindable
from tests.command import in_process
from tests.langgraph_adapter.agents import chat, loop, shell_in, task, thread, with_middleware
from tests.script import Call, last, meanwhile, rewind, sh


def runs():
    return json.loads(in_process("runs", "--json"))


def test_threads_take_turns_without_erasing_each_others_work(graph, model, workspace):
    model.script += [sh("touch a"), "Done.", sh("touch b"), "Done.", rewind(0), "Done."]
    for name in ("alice", "bob", "alice"):
        graph.invoke(task(), thread(name))
    assert os.listdir(workspace) == ["b"]
    assert "kept: b" in last(model.requests[-1])
    assert len(runs()) == 2


def test_a_second_thread_is_refused_while_the_first_is_live(graph, model, monkeypatch):
    monkeypatch.setattr(_host, "_SECONDS_FOR_A_TURN_TO_END", 0)
    refusals = []

    def intrude():
        with pytest.raises(RewindError) as refusal:
            graph.invoke(task(), thread("bob"))
        refusals.append(str(refusal.value))

    model.script += [meanwhile(intrude, "Done.")]
    graph.invoke(task(), thread("alice"))
    assert "The run alice-" in refusals[0]


def test_the_same_thread_id_in_two_projects_is_two_runs(build, model, tmp_path):
    for project in (tmp_path / "one", tmp_path / "two"):
        project.mkdir()
        model.script += [sh("touch x"), rewind(0), "Done."]
        build(model.url, project, InMemorySaver()).invoke(task(), thread("1"))
        assert not os.listdir(project)
    assert len({run["name"] for run in runs()}) == 2


@pytest.mark.parametrize("kind", ["middleware", "rewindable"])
def test_the_workspace_may_be_a_function_of_the_thread(kind, model, workspace, saver):
    def place(name):
        return workspace / name

    if kind == "middleware":
        graph = create_agent(chat(model.url), [shell_in(workspace)], middleware=[RewindMiddleware(place)])
    else:
        graph = rewindable(loop(model.url, workspace).compile(checkpointer=saver), place, ["model"])
    place("a").mkdir(), place("b").mkdir()
    model.script += [sh("touch a/x b/x"), rewind(0), "Done."]
    graph.invoke(task(), thread("a"))
    assert (os.listdir(place("a")), os.listdir(place("b"))) == ([], ["x"])


@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_checkpointers_database_inside_the_workspace_is_not_rewound(
    build, model, workspace, monkeypatch, asynchronous
):
    monkeypatch.chdir(workspace)
    model.script += [sh("touch x"), rewind(0), "Done."]

    async def run():
        async with AsyncSqliteSaver.from_conn_string("state.db") as saver:
            await build(model.url, ".", saver).ainvoke(task(), thread())

    if asynchronous:
        asyncio.run(run())
    else:
        with SqliteSaver.from_conn_string("state.db") as saver:
            build(model.url, ".", saver).invoke(task(), thread())
    assert "state.db" not in last(model.requests[-1])
    in_process("rewind", runs()[0]["name"], 0)
    assert os.listdir() == ["state.db"]
    assert sqlite3.connect("state.db").execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    with SqliteSaver.from_conn_string("state.db") as saver:
        assert build(model.url, ".", saver).get_state(thread()).values["messages"][-1].text == "Done."


def test_a_copy_of_a_thread_gets_a_run_of_its_own(model, workspace, saver):
    agent = with_middleware(model.url, workspace, saver)
    model.script += [sh("touch original"), "Done.", sh("touch copy"), rewind(0), "Done."]
    agent.invoke(task(), thread("original"))
    saver.storage["copy"] = deepcopy(saver.storage["original"])
    saver.blobs |= {("copy", *key[1:]): value for key, value in saver.blobs.items()}
    agent.invoke(task("Go on."), thread("copy"))
    assert "touch original" in str(model.requests[2])
    assert os.listdir(workspace) == ["original"]
    assert sorted(run["name"].split("-")[0] for run in runs()) == ["copy", "original"]


def test_a_thread_that_is_moved_to_another_directory_gets_a_run_there(model, tmp_path, saver):
    for project in (tmp_path / "one", tmp_path / "two"):
        project.mkdir()
        model.script += [sh("touch x"), rewind(0), "Done."]
        with_middleware(model.url, project, saver).invoke(task(), thread())
        assert not os.listdir(project)
    assert len(runs()) == 2


def test_slow_checks_leave_the_default_executor_to_other_threads(tmp_path, model):
    """Each check ends only once all have begun, and there are more of them than the executor has workers."""
    arrived = tmp_path / "arrived"
    check = {"run": f"touch {arrived}/$$; until [ $(ls {arrived} | wc -l) -ge 3 ]; do sleep 0.05; done", "timeout": 20}
    for name in ("arrived", *"abc"):
        (tmp_path / name).mkdir()
    agent = create_agent(chat(model.url), middleware=[RewindMiddleware(tmp_path.joinpath, {"checks": [check]})])
    model.script += ["Done."] * 3

    async def serve():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        return await asyncio.gather(*(agent.ainvoke(task(), thread(name)) for name in "abc"))

    assert [result["rewind_status"] for result in asyncio.run(serve())] == ["passed"] * 3


def test_callbacks_and_scopes_do_not_block_in_the_default_executor(model, workspace, monkeypatch):
    names, set_agent_active = [], LiveRun.set_agent_active

    def recorded(*args, **options):
        names.append(threading.current_thread().name)
        return set_agent_active(*args, **options)

    monkeypatch.setattr(LiveRun, "set_agent_active", recorded)
    model.script += [sh("touch x"), "Done."]
    asyncio.run(with_middleware(model.url, workspace, None).ainvoke(task()))
    assert {name.split("_")[0] for name in names} == {"agentrewind"}


async def cancel_once_set(graph, has_begun):
    invocation = asyncio.create_task(graph.ainvoke(task(), thread()))
    await asyncio.to_thread(has_begun.wait, 30)
    invocation.cancel()
    with pytest.raises(asyncio.CancelledError):
        await invocation


@pytest.mark.parametrize("kind", ["function", "class"])
def test_a_cancelled_turn_ends_only_after_its_plain_tool(build, model, workspace, saver, monkeypatch, kind):
    has_begun, may_end, wait = threading.Event(), threading.Event(), _executor_jobs.Jobs.wait

    def save() -> str:
        """Save."""
        has_begun.set()
        may_end.wait(30)
        (workspace / "late").touch()
        return "Saved."

    class Save(BaseTool):
        def _run(self):
            return save()

    def released(jobs, **options):
        threading.Timer(0.1, may_end.set).start()
        wait(jobs, **options)

    async def cancel():
        await cancel_once_set(graph, has_begun)
        may_end.set()

    monkeypatch.setattr(_executor_jobs.Jobs, "wait", released)
    monkeypatch.setattr(_executor_jobs, "_SECONDS_FOR_OTHER_THREADS", 0)
    saving = tool(save) if kind == "function" else Save(name="save", description="Save.")
    graph = build(model.url, workspace, saver, tools=[saving])
    model.script += [Call("save", {})]
    asyncio.run(cancel())
    # A write after the turn's end would be someone else's, and stay.
    monkeypatch.setattr(_executor_jobs.Jobs, "wait", wait)
    saving = tool("save", description="Save.")(lambda: "Saved.")
    model.script += [rewind(0), "Done."]
    build(model.url, workspace, saver, tools=[saving]).invoke(None, thread())
    assert not os.listdir(workspace)


def test_a_cancelled_turn_does_not_wait_for_ever_for_an_async_tool(build, model, workspace, saver, monkeypatch, caplog):
    has_begun, may_end = threading.Event(), threading.Event()

    @tool
    async def listen() -> str:
        """Listen."""
        return str(await asyncio.to_thread(lambda: has_begun.set() or may_end.wait(30)))

    async def cancel():
        await cancel_once_set(build(model.url, workspace, saver, tools=[listen]), has_begun)
        may_end.set()

    monkeypatch.setattr(_executor_jobs, "_SECONDS_FOR_OTHER_THREADS", 0)
    model.script += [Call("listen", {})]
    asyncio.run(cancel())
    assert "still running as the turn ends" in caplog.text


def test_a_tools_own_job_in_the_executor_may_be_any_callable(model, workspace):
    class Job:
        args = None

        def __call__(self):
            return "ran"

    @tool
    async def job() -> str:
        """Run it."""
        return await asyncio.get_running_loop().run_in_executor(None, Job())

    model.script += [Call("job", {}), "Done."]
    asyncio.run(with_middleware(model.url, workspace, None, tools=[job]).ainvoke(task()))
    assert last(model.requests[1]) == "ran"
