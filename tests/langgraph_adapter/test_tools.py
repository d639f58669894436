"""The `tools` key, and how a graph ends when its model gives up."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from agentrewind import RewindError
from agentrewind_langgraph import rewind_tools, rewindable
from tests.langgraph_adapter.agents import chat, loop, shell_in, task, thread, with_middleware
from tests.script import find_break, give_up, last, sh

ALL = {"tools": "all", "checks": ["test -e done"]}


def names(request):
    return {each["function"]["name"] for each in request["tools"]}


def test_giving_up_leaves_no_node_to_run(build, model, workspace, saver):
    graph = build(model.url, workspace, saver, ALL)
    model.script += [give_up("No way.")]
    *_, answer, ending = graph.invoke(task(), thread())["messages"]
    assert answer.type == "tool" and "No way." in ending.text
    assert graph.get_state(thread()).next == ()


@pytest.mark.parametrize("asynchronous", [False, True])
def test_giving_up_in_a_subgraph_ends_the_whole_graph(model, workspace, saver, asynchronous):
    inner, later = create_agent(chat(model.url), [shell_in(workspace), *rewind_tools(ALL)]), []
    builder = StateGraph(MessagesState).add_node("agent", inner).add_node("publish", later.append)
    builder.add_edge(START, "agent").add_edge("agent", "publish")
    graph = rewindable(builder.compile(checkpointer=saver), workspace, ["agent"], ALL)
    model.script += [sh("touch x"), give_up("No way.")]
    state = asyncio.run(graph.ainvoke(task(), thread())) if asynchronous else graph.invoke(task(), thread())
    assert "No way." in state["messages"][-1].text
    assert (later, graph.get_state(thread()).next, len(model.requests)) == ([], (), 2)
    model.script += [sh("mv x done"), "Done."]
    graph.invoke(task("Again."), thread())
    assert len(later) == 1


@pytest.mark.parametrize(
    ("of_tools", "of_graph", "said"),
    [
        (None, ALL, "lacks find_break"),
        (ALL, None, "has find_break"),
        (None, {"tools": ["rewind"]}, "has list_checkpoints"),
    ],
)
def test_a_graph_whose_tools_disagree_with_the_config_is_refused(workspace, saver, of_tools, of_graph, said):
    graph = loop("http://127.0.0.1:9", workspace, of_tools).compile(checkpointer=saver)
    with pytest.raises(RewindError, match=said):
        rewindable(graph, workspace, ["model"], of_graph)


def test_a_users_tool_keeps_a_name_that_is_not_offered(build, model, workspace, saver):
    own = tool("give_up", description="The user's own.")(lambda reason: "MINE")
    model.script += [give_up(), "Done."]
    build(model.url, workspace, saver, {"checks": ["true"]}, tools=[own]).invoke(task(), thread())
    assert last(model.requests[1]) == "MINE"


def test_the_middleware_hides_a_tool_that_the_runs_own_config_refuses(model, workspace, saver):
    model.script += ["Done."] * 2
    for config in ({"tools": ["rewind"]}, None):
        with_middleware(model.url, workspace, saver, config).invoke(task(), thread())
    assert [*map(names, model.requests)] == [{"shell", "rewind"}] * 2


def test_cancelling_ends_a_search(build, model, workspace, saver, tmp_path):
    graph = build(model.url, workspace, saver, ALL)
    model.script += [sh("touch x"), find_break(f"touch {tmp_path}/began; sleep 3000", timeout=3000)]

    async def cancel():
        running = asyncio.create_task(graph.ainvoke(task(), thread()))
        while not ((tmp_path / "began").exists() or running.done()):
            await asyncio.sleep(0.01)
        running.cancel()
        await running

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancel())
    model.script += [sh("touch done"), "Done."]
    graph.invoke(task("Go on."), thread("another"))
    assert (workspace / "done").exists()
