"""Agents that hand off to each other share the thread's run."""

import asyncio
import os
from typing import NotRequired

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt
from langgraph_supervisor import create_supervisor
from langgraph_swarm import SwarmState, create_handoff_tool, create_swarm

from agentrewind import RewindError
from agentrewind_langgraph import RewindMiddleware, rewindable
from tests.command import in_process
from tests.langgraph_adapter.agents import chat, deep_agent, loop, shell_in, task, thread
from tests.langgraph_adapter.test_threads import runs
from tests.script import Call, Failure, ScriptedModel, assert_no_orphans, everything, last, rewind, sh

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
TAKEN_BACK = "have been saved and taken back"


def to(name):
    return Call(f"transfer_to_{name}", {})


def member(model, workspace, name, *tools, more=(), config=None, **options):
    middleware = [RewindMiddleware(workspace, config), *more]
    return create_agent(chat(model.url), [shell_in(workspace), *tools], middleware=middleware, name=name, **options)


def swarm(model, workspace, saver, more=(), **options):
    pairs = (("alice", "bob"), ("bob", "alice"))
    members = [member(model, workspace, me, create_handoff_tool(agent_name=other), more=more) for me, other in pairs]
    return create_swarm(members, default_active_agent="alice", **options).compile(checkpointer=saver)


def supervised(model, workspace, saver):
    members = [member(model, workspace, name) for name in ("alice", "bob")]
    return create_supervisor(members, model=chat(model.url)).compile(checkpointer=saver)


def files(workspace):
    return sorted(os.listdir(workspace))


@pytest.mark.parametrize("is_async", [False, True])
def test_a_swarm_rewinds_across_hand_offs_and_turns(model, workspace, saver, is_async):
    team = swarm(model, workspace, saver)

    def turn(text):
        return asyncio.run(team.ainvoke(task(text), thread())) if is_async else team.invoke(task(text), thread())

    model.script += [sh("touch good"), sh("touch bad"), to("bob"), sh("touch worse"), "Done."]
    turn("First.")
    assert files(workspace) == ["bad", "good", "worse"]
    model.script += [rewind(1, "LESSON"), to("alice"), "Mended.", "Still here."]
    turn("Second.")
    turn("Third.")
    assert files(workspace) == ["good"]
    before = model.requests[1]["messages"]
    for request in model.requests[6:]:
        assert request["messages"][: len(before)] == before
        assert [everything(request).count(each) for each in ("LESSON", "Second.", "Done.")] == [1, 1, 0]
        assert_no_orphans(request)
    assert len(runs()) == 1


def test_a_supervisor_forgets_the_work_that_a_rewind_has_undone(model, workspace, saver):
    team = supervised(model, workspace, saver)
    model.script += [to("alice"), sh("touch a"), "Made a.", to("bob"), sh("touch b"), "Made b.", "All done."]
    team.invoke(task(), thread())
    assert files(workspace) == ["a", "b"]
    model.script += [to("bob"), rewind(0, "LESSON"), sh("touch c"), "Made c.", "Better."]
    team.invoke(task("Second."), thread())
    assert files(workspace) == ["c"]
    told = everything(model.requests[-1])
    assert [each in told for each in ("Made a.", "Made b.", "LESSON", "Second.", "Made c.")] == [0, 0, 1, 1, 1]
    assert_no_orphans(model.requests[-1])
    assert len(runs()) == 1


def test_a_rewind_within_a_workers_own_work_keeps_the_others(model, workspace):
    model.script += [to("alice"), sh("touch a"), "Made a.", to("bob"), sh("touch b"), rewind(2), "No b.", "Done."]
    supervised(model, workspace, None).invoke(task())
    assert files(workspace) == ["a"]
    assert model.requests[6]["messages"][:-1] == model.requests[4]["messages"]
    assert "Lesson" not in everything(model.requests[7])
    assert len(runs()) == 1


class Planned(SwarmState):
    plan: NotRequired[str]


def test_a_rewind_that_would_leave_the_teams_state_behind_is_refused(model, workspace, saver):
    model.script += [sh("touch a"), to("bob"), sh("touch b"), rewind(0), rewind(3), "Done."]
    swarm(model, workspace, saver, state_schema=Planned).invoke(task(), thread())
    assert "The rewind failed" in last(model.requests[4]) and "also has `plan`" in last(model.requests[4])
    assert files(workspace) == ["a"]


@pytest.mark.parametrize("state", [SwarmState, Planned])
def test_a_persons_rewind_between_turns_reaches_the_team(model, workspace, saver, state):
    team = swarm(model, workspace, saver, state_schema=state)
    model.script += [sh("touch a"), to("bob"), sh("touch b"), "Made b.", "Seen.", "Done."]
    team.invoke(task(), thread())
    in_process("rewind", runs()[0]["name"], 1, "--lesson", "Not b.")
    team.invoke(task("Second."), thread())
    team.invoke(task("Third."), thread())
    told = everything(model.requests[-1])
    assert [each in told for each in ("Made b.", "Not b.", "Second.", "`plan`")] == [0, 1, 1, state is Planned]
    assert files(workspace) == ["a"]


def test_a_rewind_and_a_rejection_outlast_interrupts(model, workspace, saver):
    team = swarm(model, workspace, saver, [HumanInTheLoopMiddleware({"shell": True})])
    model.script += [sh("touch a"), to("bob"), sh("touch b"), rewind(0), sh("touch c"), "Done."]
    team.invoke(task(), thread())
    for decision in ({"type": "approve"}, {"type": "reject", "message": "NEVER B"}, {"type": "approve"}):
        result = team.invoke(Command(resume={"decisions": [decision]}), thread())
    assert "NEVER B" in last(model.requests[4])
    assert [each.type for each in result["messages"]] == ["human", "human", "ai", "tool", "ai"]
    assert files(workspace) == ["c"]


def test_work_that_never_reached_the_team_is_taken_back(model, workspace, saver):
    team = swarm(model, workspace, saver, [HumanInTheLoopMiddleware({"transfer_to_bob": True})])
    model.script += [sh("touch a"), to("bob"), sh("touch b"), "Made b.", sh("touch c"), to("bob"), "Done."]
    for expected in (["a"], ["b"], ["b", "c"], ["b"]):
        team.invoke(task(), thread())
        assert files(workspace) == expected
    assert TAKEN_BACK in last(model.requests[-1])


def test_time_travel_in_the_team_brings_the_files_along(model, workspace, saver):
    team = supervised(model, workspace, saver)
    model.script += [to("alice"), sh("touch a"), "Made a.", to("bob"), sh("touch b"), "Made b.", "All done."]
    team.invoke(task(), thread())
    history = list(team.get_state_history(thread()))
    for node, expected in (("bob", ["a", "new"]), ("alice", ["new"])):
        model.script += [sh("touch new"), "Made it.", "All done."]
        team.invoke(None, next(each for each in history if each.next == (node,)).config)
        assert files(workspace) == expected
    model.script += [to("bob"), "Seen.", "All done."]
    team.invoke(task("More."), history[0].config)
    assert files(workspace) == ["a", "b"]
    assert TAKEN_BACK not in str(model.requests)


def test_a_pause_between_two_agents_in_one_node_loses_no_work(model, workspace, saver):
    alice, bob = (member(model, workspace, name) for name in ("alice", "bob"))

    def both(state):
        done = alice.invoke(state)
        interrupt("Go on?")
        return {"messages": bob.invoke({"messages": done["messages"]})["messages"]}

    team = StateGraph(MessagesState).add_node(both).add_edge(START, "both").compile(checkpointer=saver)
    model.script += [sh("touch a"), "Made a.", sh("touch b"), "Made b."]
    team.invoke(task(), thread())
    team.invoke(Command(resume="Yes."), thread())
    assert files(workspace) == ["a", "b"]
    assert len(runs()) == 1


def test_agents_in_different_directories_have_a_run_each(model, tmp_path, saver):
    builder = StateGraph(MessagesState).add_edge(START, "alice").add_edge("alice", "bob")
    for name in ("alice", "bob"):
        (tmp_path / name).mkdir()
        builder.add_node(name, member(model, tmp_path / name, name))
    team = builder.compile(checkpointer=saver)
    model.script += [sh("touch a"), "Done.", sh("touch b"), "Done.", "Done.", rewind(0), "Done."]
    team.invoke(task(), thread())
    team.invoke(task(), thread())
    assert "another workspace" in last(model.requests[-1])
    assert (files(tmp_path / "alice"), files(tmp_path / "bob"), len(runs())) == (["a"], ["b"], 2)


def test_a_new_conversation_with_an_old_thread_id_takes_nothing_back(model, workspace):
    @before_agent
    def pause(state, runtime):
        if state["messages"][-1].text == "Pause.":
            interrupt("Go on?")

    model.script += [sh("touch a"), "Done.", "Done."]
    swarm(model, workspace, InMemorySaver()).invoke(task(), thread())
    team = swarm(model, workspace, InMemorySaver(), [pause])
    team.invoke(task("Pause."), thread())
    team.invoke(task(), thread())
    assert files(workspace) == ["a"]


def test_agents_side_by_side_keep_out_of_each_others_runs(model, tmp_path, saver):
    builder = StateGraph(MessagesState)
    for name in ("alice", "bob"):
        (tmp_path / name).mkdir()
        builder.add_node(name, member(model, tmp_path / name, name)).add_edge(START, name)
    model.script += [sh("touch x"), "Done."] * 2
    builder.compile(checkpointer=saver).invoke(task(), thread(max_concurrency=1))
    assert not [each for each in saver.list(thread()) if "rewind_team" in each.metadata]
    assert len(runs()) == 2


def in_a_row(saver, **nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def delegating(model, workspace):
    @tool
    def delegate() -> Command:
        """Write the plan, and hand it to Bob."""
        (workspace / "plan").touch()
        return Command(goto=[Send("bob", task("Follow the plan."))], graph=Command.PARENT)

    builder = StateGraph(MessagesState).add_node("alice", member(model, workspace, "alice", delegate))
    return builder.add_node("bob", member(model, workspace, "bob")).add_edge(START, "alice")


def test_what_a_hand_off_writes_outlasts_a_pause_in_an_inner_team(model, workspace, saver):
    team = in_a_row(saver, inner=delegating(model, workspace).compile(interrupt_before=["bob"]))
    model.script += [Call("delegate", {}), sh("touch b"), "Done."]
    team.invoke(task(), thread())
    assert files(workspace) == ["plan"]
    team.invoke(None, thread())
    assert files(workspace) == ["b", "plan"]


def test_what_a_hand_off_writes_stays_whatever_the_next_agent_is_shown(model, workspace, saver):
    team = delegating(model, workspace).compile(checkpointer=saver)
    model.script += [Call("delegate", {}), sh("touch b"), Failure(500, "Down."), "Seen."]
    with pytest.raises(Exception, match="Down"):
        team.invoke(task(), thread())
    assert files(workspace) == ["b", "plan"]
    team.invoke(task("Second."), thread())
    assert files(workspace) == ["plan"]


def test_a_rewind_can_lead_to_a_hand_off(model, workspace, saver):
    model.script += [to("bob"), sh("touch b"), rewind(1), "Done."]
    swarm(model, workspace, saver).invoke(task(), thread())
    assert model.requests[3]["messages"][:-1] == model.requests[1]["messages"]
    assert not files(workspace)


@pytest.mark.parametrize("on_stall", ["notice", "rewind"])
def test_a_stall_that_shows_at_a_hand_off_reaches_the_next_agent(model, workspace, saver, on_stall):
    @tool
    def retry(runtime: ToolRuntime):
        """Try again."""
        result = ToolMessage("No.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [*runtime.state["messages"], result]}
        return result if len(model.requests) < 3 else Command(goto="alice", update=update, graph=Command.PARENT)

    team = in_a_row(saver, alice=member(model, workspace, "alice", retry, config={"on_stall": on_stall}))
    model.script += [*[Call("retry", {})] * 3, "Done."]
    events = [each["type"] for _, each in team.stream(task(), thread(), stream_mode="custom", subgraphs=True)]
    kind, words = ("stall", "You may be stuck") if on_stall == "notice" else ("rewind", "attempt was stopped")
    assert f"agentrewind.{kind}" in events and words in last(model.requests[-1])


@pytest.mark.parametrize("pauses", [False, True])
def test_agents_that_one_node_runs_at_once_keep_each_others_work(model, tmp_path, saver, pauses):
    for name in "ab":
        (tmp_path / name).mkdir()

    async def both(state):
        has_begun, has_ended = asyncio.Event(), asyncio.Event()

        async def quick():
            await has_begun.wait()
            await alice.ainvoke(state)
            has_ended.set()

        gates[:] = has_begun, has_ended
        await asyncio.gather(bob.ainvoke(state), quick())
        return {}

    @tool
    async def wait() -> str:
        """Wait for Alice."""
        gates[0].set()
        await gates[1].wait()
        return interrupt("Go on?") if pauses else "She is done."

    with ScriptedModel() as other:
        gates, alice, bob = [], member(model, tmp_path / "a", "alice"), member(other, tmp_path / "b", "bob", wait)
        in_turn, at_once = in_a_row(saver, alice=alice, bob=bob), in_a_row(saver, both=both)
        for turn, team in enumerate([in_turn, at_once, in_turn]):
            model.script += [sh(f"touch {turn}"), "Done."]
            other.script += [Call("wait", {})] * (team is at_once) + [sh(f"touch {turn}"), "Done."]
            if "__interrupt__" in asyncio.run(team.ainvoke(task(), thread())):
                asyncio.run(team.ainvoke(Command(resume="Yes."), thread()))
    assert (files(tmp_path / "a"), files(tmp_path / "b"), len(runs())) == ([*"012"], [*"012"], 2)


def test_an_agent_with_a_memory_of_its_own_keeps_its_own_run(model, workspace, saver):
    builder = StateGraph(Planned).add_node("alice", member(model, workspace, "alice", checkpointer=True))
    team = builder.add_edge(START, "alice").compile(checkpointer=saver)
    model.script += [sh("touch a"), "Made a.", sh("touch b"), Failure(500, "Down."), "Seen.", rewind(0), "Done."]
    team.invoke(task(), thread())
    with pytest.raises(Exception, match="Down"):
        team.invoke(task("Second."), thread())
    team.invoke(task("Third."), thread())
    assert files(workspace) == ["a", "b"] and "touch b" in str(model.requests[-1])
    team.invoke(task("Fourth."), thread())
    assert not files(workspace)


def test_a_rewind_past_a_hand_off_is_refused_inside_a_function(model, workspace, saver):
    bob = member(model, workspace, "bob")

    def ask(state):
        done = bob.invoke(state)
        interrupt("Go on?")
        return {"messages": done["messages"]}

    model.script += [sh("touch a"), "Made a.", rewind(0), "Done."]
    in_a_row(saver, alice=member(model, workspace, "alice"), bob=ask).invoke(task(), thread())
    assert "a function around this agent" in last(model.requests[-1])
    assert files(workspace) == ["a"]


def test_the_next_agent_is_told_if_the_team_has_lost_a_rewind(model, workspace, saver):
    def route(state):
        interrupt("Where to?")
        return END

    builder = StateGraph(MessagesState).add_sequence([(name, member(model, workspace, name)) for name in "ab"])
    team = builder.add_edge(START, "a").add_conditional_edges("b", route).compile(checkpointer=saver)
    model.script += [sh("touch a"), "Made a.", rewind(0), "Undone.", "Seen.", "Seen."]
    team.invoke(task(), thread())
    team.invoke(Command(resume="The end."), thread())
    team.invoke(task("Second."), thread())
    assert everything(model.requests[-1]).count("still shows work that it undid") == 1


def test_a_teammates_private_messages_do_not_come_along_with_a_rewind(model, workspace, saver):
    alice = member(model, workspace, "alice")

    def brief(state):
        return {"messages": alice.invoke({"messages": [SystemMessage("SECRET"), *state["messages"]]})["messages"][-1:]}

    team = in_a_row(saver, alice=brief, bob=member(model, workspace, "bob"))
    model.script += [sh("touch a"), "Made a.", rewind(0), "Undone."]
    assert "SECRET" not in str([team.invoke(task(), thread()), model.requests[-1]])
    assert not files(workspace)
    in_process("rewind", runs()[0]["name"], 1)
    model.script += ["Seen.", "Seen."]
    assert "SECRET" not in str([team.invoke(task("Second."), thread()), model.requests[-1]])
    assert "SECRET" in str(model.requests[-2])


def test_the_model_is_told_when_finished_work_is_taken_back(model, workspace, saver):
    alice = member(model, workspace, "alice")

    def ask(state):
        alice.invoke(state)
        interrupt("More?")

    team = in_a_row(saver, ask=ask)
    model.script += [sh("touch a"), "Made a.", "Seen."]
    team.invoke(task(), thread())
    team.invoke(task("Second."), thread())
    assert not files(workspace) and TAKEN_BACK in last(model.requests[-1])


def test_a_single_step_that_failed_is_taken_back(model, workspace, saver):
    @tool
    def save() -> str:
        """Save."""
        (workspace / "half").touch()
        raise OSError("Full.")

    team = in_a_row(saver, alice=member(model, workspace, "alice", save))
    model.script += [sh("touch a"), "Made a.", Call("save", {}), "Seen."]
    team.invoke(task(), thread())
    with pytest.raises(OSError, match="Full"):
        team.invoke(task("Second."), thread())
    team.invoke(task("Third."), thread())
    assert files(workspace) == ["a"] and TAKEN_BACK in last(model.requests[-1])


def test_rewindable_refuses_a_team_in_which_no_agent_could_rewind(model, workspace, saver, tmp_path):
    for team in (swarm(model, workspace, saver), supervised(model, workspace, saver)):
        with pytest.raises(RewindError, match=r"`alice` has RewindMiddleware.*`rewind_tools\(\)` in the place"):
            rewindable(team, workspace, ["alice", "bob"])
        rewindable(team, tmp_path / "elsewhere", ["alice", "bob"])
    builder = loop(model.url, workspace).add_node("helper", member(model, workspace, "helper"))
    rewindable(builder.compile(checkpointer=saver), workspace, ["model", "helper"])


STEPS = [sh("echo 1 >> log"), sh("echo 2 >> log"), "Did it."]
DELEGATE = Call("task", {"description": "Do it.", "subagent_type": "general-purpose"})


def inside(saver, count):
    """The address of the last checkpoint in a subgraph that has so many messages, as `get_state` gives one."""
    saved = [each for each in saver.list(thread()) if each.config["configurable"]["checkpoint_ns"]]
    found = next(each for each in saved if len(each.checkpoint["channel_values"].get("messages", ())) == count)
    address = found.config["configurable"]
    places = found.metadata["parents"] | {address["checkpoint_ns"]: address["checkpoint_id"]}
    return {"configurable": address | {"checkpoint_map": places}}


def assert_aligned(request, workspace):
    lines = (workspace / "log").read_text().split() if (workspace / "log").exists() else []
    assert lines == [each for each in "12" if f"echo {each}" in str(request)]


@pytest.mark.parametrize("kind", ["member", "subagent"])
def test_time_travel_into_a_subgraph_brings_the_files_to_where_it_goes_on(model, workspace, saver, kind):
    inner = {"name": "general-purpose", "description": "Works.", "runnable": worker(model, workspace)}
    graph = (
        swarm(model, workspace, saver)
        if kind == "member"
        else deep_agent(model.url, workspace, saver, subagents=[inner])
    )
    model.script += STEPS if kind == "member" else [DELEGATE, *STEPS, "Done."]
    graph.invoke(task(), thread())
    model.requests.clear()
    model.script += ["Done.", "Done."]
    graph.invoke(None, inside(saver, 3))
    assert_aligned(model.requests[0], workspace)


def worker(model, workspace, **options):
    return create_agent(chat(model.url), [shell_in(workspace)], **options)


def test_the_middle_of_a_subagent_is_refused_unless_it_is_the_present(model, workspace, saver):
    approving = worker(model, workspace, middleware=[HumanInTheLoopMiddleware({"shell": True})])
    inner = {"name": "general-purpose", "description": "Works.", "runnable": approving}
    graph = deep_agent(model.url, workspace, saver, subagents=[inner])
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    model.script += [DELEGATE, *STEPS, "Done."]
    graph.invoke(task(), thread())
    first = inside(saver, 2)
    graph.invoke(approval, first)
    graph.invoke(approval, inside(saver, 4))
    with pytest.raises(RewindError, match="inside a subagent, which is one step"):
        graph.invoke(approval, first)
    assert (workspace / "log").read_text() == "1\n2\n"


def test_a_thread_whose_older_checkpoints_were_pruned_keeps_its_files(model, workspace, saver):
    team = supervised(model, workspace, saver)
    model.script += [to("alice"), sh("touch a"), "Made a.", "Done.", "No need to ask.", to("bob"), "Seen.", "Done."]
    team.invoke(task(), thread())
    team.invoke(task(), thread())
    for checkpoints in saver.storage["1"].values():
        for each in sorted(checkpoints)[:-1]:
            del checkpoints[each]
    team.invoke(task(), thread())
    assert files(workspace) == ["a"]
