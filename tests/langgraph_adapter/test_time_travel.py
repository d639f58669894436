"""LangGraph's own history and interrupts."""

import asyncio
import os

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from agentrewind import RewindError
from agentrewind_langgraph import rewindable
from tests.command import in_process
from tests.conformance.agent import playing
from tests.langgraph_adapter.agents import chat, shell_in, task, thread
from tests.langgraph_adapter.test_threads import runs
from tests.oracle import listing
from tests.script import Call, assert_no_orphans, last, rewind, sh


@pytest.fixture
def history(graph, model):
    model.script += [sh("echo 1 >> log"), sh("echo 2 >> log"), sh("echo 3 >> log"), "Done."]
    graph.invoke(task(), thread())
    return list(graph.get_state_history(thread()))[::-1]


def test_replaying_from_every_checkpoint_brings_the_files_along(graph, model, workspace, history):
    for state in history[1:]:
        messages = state.values["messages"]
        if messages[-1].text != "Done.":
            model.script[:] = [sh("echo new >> log"), "Done."]
            graph.invoke(None, state.config)
            # A call that was asked for and had not yet run runs now, and only once.
            asked = sum(message.type == "ai" for message in messages)
            assert (workspace / "log").read_text().split() == [*"123"[:asked], "new"], state.next


def test_travelling_forward_to_the_old_branch_brings_its_files_back(graph, model, workspace, history):
    model.script += [sh("echo other >> log"), "Done.", "Done."]
    graph.invoke(None, history[1].config)
    graph.invoke(task("More."), history[-1].config)
    assert (workspace / "log").read_text() == "1\n2\n3\n"


def test_reading_and_editing_history_changes_nothing_until_it_is_run(graph, model, workspace, history):
    before = listing(workspace)
    state = next(each for each in history if each.next == ("model",) and len(each.values["messages"]) == 3)
    graph.get_state(state.config)
    fork = graph.update_state(state.config, task("Edited."))
    assert listing(workspace) == before
    model.script += ["Done."]
    graph.invoke(None, fork)
    assert (workspace / "log").read_text() == "1\n"
    assert last(model.requests[-1]) == "Edited."


def test_naming_the_latest_checkpoint_keeps_a_persons_edit(graph, model, workspace, history):
    (workspace / "log").write_text("by hand")
    model.script += ["Done."]
    graph.invoke(task("More."), history[-1].config)
    assert (workspace / "log").read_text() == "by hand"


def test_travelling_back_to_a_pause_after_the_tools_brings_their_work_back(graph, model, workspace):
    model.script += [sh("echo 1 >> log"), sh("echo 2 >> log"), "Done.", "Done."]
    graph.invoke(task(), thread(), interrupt_after=["tools"])
    first = graph.get_state(thread()).config
    graph.invoke(None, thread(), interrupt_after=["tools"])
    second = graph.get_state(thread()).config
    for place, log in ((first, "1\n"), (second, "1\n2\n")):
        graph.invoke(None, place)
        assert (workspace / "log").read_text() == log


@tool
def ask() -> str:
    """Ask the user."""
    return interrupt("May I?")


@pytest.mark.parametrize("addressed", [False, True])
def test_an_interrupt_releases_the_run_and_resuming_repeats_nothing(build, model, workspace, saver, addressed):
    graph = build(model.url, workspace, saver, tools=[ask])
    model.script += [sh("echo 1 >> log"), Call("ask", {}), sh("cp log ../seen"), rewind(0), "Done."]
    assert graph.invoke(task(), thread())["__interrupt__"]
    assert runs()[0]["state"] != "live"
    (workspace / "mine").touch()
    graph.invoke(Command(resume="Yes."), graph.get_state(thread()).config if addressed else thread())
    assert last(model.requests[2]) == "Yes."
    assert (workspace.parent / "seen").read_text() == "1\n"
    assert os.listdir(workspace) == ["mine"]


@pytest.fixture
def paused_in_a_subgraph(model, workspace, saver):
    """The graph, and the subgraph's history from the latest back."""
    inner = create_agent(chat(model.url), [shell_in(workspace), ask])
    outer = StateGraph(MessagesState).add_node("agent", inner).add_edge(START, "agent")
    graph = rewindable(outer.compile(checkpointer=saver), workspace, ["agent"])
    model.script += [sh("echo 1 >> log"), Call("ask", {}), sh("echo 2 >> log"), "Done."]
    graph.invoke(task(), thread())
    return graph, list(graph.get_state_history(graph.get_state(thread()).tasks[0].state))


@pytest.mark.parametrize("is_edited", [False, True])
def test_travel_into_a_subgraph_is_refused_with_a_way_that_works(paused_in_a_subgraph, model, workspace, is_edited):
    graph, inner = paused_in_a_subgraph
    earlier = graph.update_state(inner[2].config, task("Edited.")) if is_edited else inner[2].config
    with pytest.raises(RewindError, match="inside a subgraph") as refusal:
        asyncio.run(graph.ainvoke(None, earlier))
    assert len(model.requests) == 2 and (workspace / "log").read_text() == "1\n"
    graph.invoke(None, {"configurable": {"thread_id": "1", "checkpoint_id": str(refusal.value).split()[-1][:-1]}})
    assert model.requests[2]["messages"] == model.requests[0]["messages"]
    assert (workspace / "log").read_text() == "2\n"


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_paused_subgraph_goes_on_from_its_own_latest_checkpoint(paused_in_a_subgraph, model, workspace, is_edited):
    graph, (latest, *_) = paused_in_a_subgraph
    if is_edited:
        answer = {"role": "tool", "content": "Yes.", "tool_call_id": latest.values["messages"][-1].tool_calls[0]["id"]}
        graph.invoke(None, graph.update_state(latest.config, {"messages": [answer]}, "tools"))
    else:
        graph.invoke(Command(resume="Yes."), latest.config)
    assert last(model.requests[2]) == "Yes."
    assert (workspace / "log").read_text() == "1\n2\n"


@pytest.mark.parametrize("node", ["tools", "model"])
def test_a_rewind_works_across_static_interrupts(build, model, workspace, saver, node):
    graph = build(model.url, workspace, saver, interrupt_before=[node])
    model.script += [sh("touch x"), rewind(0), "Done."]
    graph.invoke(task(), thread())
    while graph.get_state(thread()).next:
        graph.invoke(None, thread())
    assert not os.listdir(workspace)
    assert model.requests[2]["messages"][:-1] == model.requests[0]["messages"]


@pytest.mark.parametrize("node", ["tools", "model"])
def test_a_persons_rewind_of_a_paused_run_drops_what_was_pending(build, model, workspace, saver, node):
    graph = build(model.url, workspace, saver)
    model.script += [sh("touch x ../pending")]
    graph.invoke(task(), thread(), interrupt_before=[node])
    if node == "model":
        graph.invoke(None, thread(), interrupt_before=[node])
    in_process("rewind", runs()[0]["name"], 0, "--lesson", "Not x.")
    model.script += ["Done."]
    graph.invoke(None, thread())
    assert not os.listdir(workspace)
    assert (workspace.parent / "pending").exists() == (node == "model")
    assert model.requests[1]["messages"][:-1] == model.requests[0]["messages"]
    assert "Not x." in last(model.requests[1])
    assert_no_orphans(model.requests[1])


@pytest.mark.parametrize("harness", ["middleware", "rewindable"])
def test_a_new_message_after_a_kill_drops_the_step(harness, workspace, tmp_path):
    with playing(harness, workspace, tmp_path / "state") as agent:
        agent.play_until_killed(sh("echo one >> log"), sh("echo two >> log; kill -9 $PPID"))
        (request,) = agent.play("Done.", say="Instead, stop.")
    assert "echo two" not in str(request["messages"]) and "Instead, stop." in str(request["messages"])
    assert (workspace / "log").read_text() == "one\n"
