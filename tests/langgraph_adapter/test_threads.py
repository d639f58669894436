"""Threads, workspaces, and LangGraph's own files inside a workspace."""

import asyncio
import json
import os
import sqlite3

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from agentrewind import RewindError
from agentrewind_langgraph import RewindMiddleware, _host, rewindable
from tests.command import in_process
from tests.langgraph_adapter.agents import chat, loop, shell_in, task, thread
from tests.script import last, meanwhile, rewind, sh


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
