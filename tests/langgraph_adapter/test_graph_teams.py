"""`rewindable` around agents that hand work to each other."""

import asyncio
import os

import pytest
from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from langchain.agents import create_agent
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from agentrewind_langgraph import rewind_tools, rewindable
from tests.langgraph_adapter.agents import chat, shell_in, task, thread
from tests.langgraph_adapter.test_threads import runs
from tests.script import Call, assert_no_orphans, everything, last, rewind, sh


def member(model, workspace, name, *tools):
    tools = [shell_in(workspace), *rewind_tools(), *tools]
    return create_agent(chat(model.url), tools, name=name, system_prompt=f"You are {name}.")


def to(name):
    return Call(f"transfer_to_{name}", {})


def assert_repeats(model, request, earlier):
    assert model.requests[request]["messages"][:-1] == model.requests[earlier]["messages"]
    assert_no_orphans(model.requests[request])


def test_a_swarm_is_one_run_and_a_rewind_gives_the_work_back_to_who_had_it(model, workspace, saver):
    agents = [member(model, workspace, one, create_handoff_tool(agent_name=other)) for one, other in ("ab", "ba")]
    graph = rewindable(create_swarm(agents, default_active_agent="a").compile(saver), workspace, ["a", "b"])
    model.script += [sh("touch by-a"), to("b"), sh("touch by-b"), to("a"), rewind(1, "FIRST"), "Done."]
    assert graph.invoke(task(), thread())["active_agent"] == "b"
    assert_repeats(model, 5, 2)
    assert os.listdir(workspace) == ["by-a"]

    model.script += [rewind(0, "SECOND"), "Done."]
    assert graph.invoke(task("More."), thread()).get("active_agent") is None
    assert_repeats(model, 7, 0)
    assert all(each in last(model.requests[7]) for each in ("FIRST", "SECOND", "More."))
    assert not os.listdir(workspace) and len(runs()) == 1


def test_what_a_deep_agents_subagent_starts_and_pushes_is_the_runs(model, workspace, saver):
    backend = LocalShellBackend(workspace, virtual_mode=True, inherit_env=True)
    agent = create_deep_agent(chat(model.url), rewind_tools(), backend=backend, checkpointer=saver)
    model.script += [Call("task", {"description": "Do it.", "subagent_type": "general-purpose"})]
    model.script += [Call("execute", {"command": each}) for each in ("env -i sleep 60 >/dev/null 2>&1 &", "git push")]
    model.script += ["Did it.", rewind(0), "Done."]
    asyncio.run(rewindable(agent, workspace, ["model"]).ainvoke(task(), thread()))
    assert "now stopped: sleep 60" in last(model.requests[-1]) and "git push" in last(model.requests[-1])


@pytest.mark.filterwarnings("ignore:create_react_agent")
def test_a_supervisor_and_its_worker_are_one_run_and_either_can_rewind(model, workspace, saver):
    team = create_supervisor([member(model, workspace, "worker")], model=chat(model.url), tools=rewind_tools())
    graph = rewindable(team.compile(saver), workspace, ["supervisor", "worker"])
    model.script += [to("worker"), sh("touch wrong"), rewind(1, "FIRST"), sh("touch other"), "Made it."]
    model.script += [rewind(0, "SECOND"), "Done."]
    graph.invoke(task(), thread())
    assert_repeats(model, 3, 1)
    assert "Files removed: wrong" in last(model.requests[3])
    assert_repeats(model, 6, 0)
    assert [everything(model.requests[6]).count(each) for each in ("FIRST", "SECOND", "removed: other")] == [1, 1, 1]
    assert not os.listdir(workspace) and len(runs()) == 1
