import asyncio
import operator
import os
import time
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AnyMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.channels import UntrackedValue
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import RunControl
from langgraph.types import Send
from pydantic import BaseModel

from agentrewind import RewindError
from agentrewind_langgraph import rewind_tools, rewindable
from tests.langgraph_adapter.agents import chat, loop, own_graph, shell_in, task, thread
from tests.script import everything, last, meanwhile, rewind, sh


class State(MessagesState):
    done: Annotated[list[str], operator.add]
    spent: Annotated[int, operator.add]
    handle: Annotated[object, UntrackedValue]


class Tally(TypedDict):
    visits: Annotated[int, operator.add]


def fanning_out(url, workspace, saver, work):
    """After the tools come three parallel workers, then a subgraph with a memory of its own."""
    model = chat(url).bind_tools([shell_in(workspace), *rewind_tools()])
    visits = []
    tally = StateGraph(Tally).add_node("count", lambda state: visits.append(state["visits"]) or {"visits": 1})
    tally = tally.add_edge(START, "count").compile(checkpointer=True)

    builder = StateGraph(State)
    builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])], "spent": 1})
    builder.add_node("tools", ToolNode([shell_in(workspace), *rewind_tools()]))
    builder.add_node("worker", work)
    builder.add_node("tally", lambda state: tally.invoke({"visits": 0}) and None)
    builder.add_edge(START, "model").add_edge("worker", "tally").add_edge("tally", "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_conditional_edges("tools", lambda state: [Send("worker", name) for name in "abc"])
    return rewindable(builder.compile(checkpointer=saver), workspace, ["model"], carry=["spent"]), visits


def append(workspace, name):
    with (workspace / name).open("a") as file:
        file.write("+")
    return {"done": [name]}


@pytest.mark.parametrize("asynchronous", [False, True])
def test_reducers_sends_parallel_nodes_and_subgraph_memory_go_back(model, workspace, saver, asynchronous):
    graph, visits = fanning_out(model.url, workspace, saver, lambda name: append(workspace, name))
    model.script += [sh("echo 1"), sh("echo 2"), rewind(1), sh("echo 3"), "Done."]
    handle = ["not in any checkpoint"]
    arguments = (task() | {"handle": handle}, thread())
    state = asyncio.run(graph.ainvoke(*arguments)) if asynchronous else graph.invoke(*arguments)
    assert state["done"] == [*"abcabc"]
    assert [(workspace / name).read_text() for name in "abc"] == ["++"] * 3
    assert visits == [0, 1, 1]
    assert (state["spent"], state["handle"]) == (5, handle)


def test_after_a_failure_among_parallel_nodes_each_has_worked_once(model, workspace, saver):
    failures = ["b"]

    def work(name):
        update = append(workspace, name)
        if name in failures:
            time.sleep(0.1)
            raise OSError(failures.pop())
        return update

    graph, _ = fanning_out(model.url, workspace, saver, work)
    model.script += [sh("ls"), "Done."]
    with pytest.raises(OSError, match="b"):
        graph.invoke(task(), thread())
    assert graph.invoke(None, thread())["done"] == [*"abc"]
    assert [(workspace / name).read_text() for name in "abc"] == ["+"] * 3


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_rewind_from_inside_a_subgraph_stops_it_at_once(model, workspace, saver, asynchronous):
    inner = create_agent(chat(model.url), [shell_in(workspace), *rewind_tools()])
    builder = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent")
    graph = rewindable(builder.compile(checkpointer=saver), workspace, ["agent"])
    model.script += [sh("touch x"), rewind(0, "Not x."), "Done."]
    asyncio.run(graph.ainvoke(task(), thread())) if asynchronous else graph.invoke(task(), thread())
    assert not os.listdir(workspace)
    assert model.requests[2]["messages"][:-1] == model.requests[0]["messages"]
    assert "Not x." in last(model.requests[2])


def test_a_rewind_asked_for_by_the_last_node_still_happens(model, workspace, saver):
    builder = loop(model.url, workspace)
    builder.edges.remove(("tools", "model"))
    builder.add_edge("tools", END)
    model.script += [[sh("touch x"), rewind(0)], "Done."]
    rewindable(builder.compile(checkpointer=saver), workspace, ["model"]).invoke(task(), thread())
    assert not os.listdir(workspace)
    assert len(model.requests) == 2


def test_rewinds_do_not_reset_the_recursion_limit(model, workspace, saver):
    model.script += [rewind(0, f"Lesson {number}.") for number in range(10)]
    with pytest.raises(GraphRecursionError):
        own_graph(model.url, workspace, saver).invoke(task(), thread(recursion_limit=8))
    assert len(model.requests) == 4


def test_the_callers_own_drain_still_stops_the_graph(model, workspace, saver):
    control = RunControl()
    model.script += [meanwhile(control.request_drain, sh("touch x"))]
    with pytest.raises(GraphDrained):
        own_graph(model.url, workspace, saver).invoke(task(), thread(), control=control)
    assert not os.listdir(workspace)


@pytest.mark.parametrize("has_subgraph_memory", [False, True])
def test_a_checkpoint_that_the_checkpointer_lost_comes_from_the_store_or_no_file_moves(
    model, workspace, saver, has_subgraph_memory
):
    graph = own_graph(model.url, workspace, saver)
    if has_subgraph_memory:
        graph, _ = fanning_out(model.url, workspace, saver, lambda name: None)
    model.script += [sh("touch x"), "Done.", rewind(0), "Done."]
    graph.invoke(task(), thread())
    saved = saver.storage["1"][""]
    for old in sorted(saved)[:-1]:
        del saved[old]
    graph.invoke(task("More."), thread())
    assert ("no longer has the conversation" in last(model.requests[-1])) == has_subgraph_memory
    assert (model.requests[-1]["messages"][:-1] == model.requests[0]["messages"]) != has_subgraph_memory
    assert os.listdir(workspace) == ["x"] * has_subgraph_memory


@pytest.mark.parametrize("limit", [24, 25])
def test_the_recursion_limit_allows_as_many_model_calls_as_without_rewindable(model, workspace, saver, limit):
    plain, calls = loop(model.url, workspace).compile(checkpointer=saver), []
    for name, graph in {"plain": plain, "ours": rewindable(plain, workspace, ["model"])}.items():
        # The same call again and again is a stall, whose notice starts another leg.
        model.script[:], model.requests[:] = [sh("false")] * limit, []
        with pytest.raises(GraphRecursionError):
            graph.invoke(task(), thread(name, recursion_limit=limit))
        calls.append(len(model.requests))
    assert "[AgentRewind]" in everything(model.requests[-1])
    assert calls == [(limit + 1) // 2] * 2


def test_a_copy_that_is_configured_keeps_its_callbacks(model, workspace, saver):
    model.script += [rewind(0), "Done."]
    traced = RunCollectorCallbackHandler()
    own_graph(model.url, workspace, saver).with_config(callbacks=[traced]).invoke(task(), thread())
    assert len(traced.traced_runs) == 2


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_pydantic_state_and_a_configured_copy_work(model, workspace, saver, version):
    class Model(BaseModel):
        messages: Annotated[list[AnyMessage], add_messages]

    graph = rewindable(loop(model.url, workspace, state=Model).compile(), workspace, "model")
    model.script += [sh("touch x"), rewind(0), "Done."]
    graph.copy({"checkpointer": saver}).with_config(thread()).invoke(task(), version=version)
    assert not os.listdir(workspace)


def test_plain_dict_messages_under_another_key_get_a_dict_memory(workspace, saver):
    class Chat(TypedDict):
        chat: Annotated[list[dict], operator.add]

    seen = []

    def speak(state):
        seen.append(state["chat"])
        if len(seen) == 1:
            (workspace / "x").touch()
            rewind_tools()[1].invoke({"checkpoint": 0, "lesson": "Not x."})
        return {"chat": [{"role": "assistant", "content": "Done."}]}

    graph = StateGraph(Chat).add_node("speak", speak).add_edge(START, "speak").compile(checkpointer=saver)
    rewindable(graph, workspace, ["speak"], messages_key="chat").invoke(
        {"chat": [{"role": "user", "content": "Go."}]}, thread()
    )
    assert not os.listdir(workspace)
    assert seen[1][:-1] == seen[0]
    assert "Not x." in everything({"messages": seen[1]})


def test_what_cannot_work_is_refused_with_the_reason(model, workspace, saver):
    plain = loop(model.url, workspace).compile(checkpointer=saver)
    graph = rewindable(plain, workspace, ["model"])
    outer = StateGraph(MessagesState).add_node("inner", graph).add_edge(START, "inner").compile(checkpointer=saver)
    unknown = {"configurable": {"thread_id": "1", "checkpoint_id": "nope"}}
    for reason, attempt in {
        "Call `.compile": lambda: rewindable(plain.builder, workspace, ["model"]),
        "which has model, tools": lambda: rewindable(plain, workspace, ["agent"]),
        "no `chat` list": lambda: rewindable(plain, workspace, ["model"], messages_key="chat"),
        "`carry` names cost": lambda: rewindable(plain, workspace, ["model"], carry=["cost"]),
        "needs a checkpointer": lambda: own_graph(model.url, workspace, None).invoke(task(), thread()),
        "needs a thread": lambda: graph.invoke(task()),
        'durability="exit"': lambda: graph.invoke(task(), thread(), durability="exit"),
        "cannot be a subgraph": lambda: outer.invoke(task(), thread()),
        "has no checkpoint nope": lambda: graph.invoke(None, unknown),
    }.items():
        with pytest.raises(RewindError, match=reason):
            attempt()
    assert not model.requests
