"""A thread keeps its run when its hosted sandbox is replaced, or a replica has the workspace at another path."""

import os

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from agentrewind_langgraph import RewindMiddleware
from tests.boxes import ContainerBox
from tests.langgraph_adapter.agents import chat, task, thread, with_middleware
from tests.langgraph_adapter.hosted import Hosted
from tests.langgraph_adapter.test_commands import SLEEP, execute
from tests.langgraph_adapter.test_threads import runs
from tests.script import last, meanwhile, rewind, sh


@pytest.fixture
def boxes():
    made = [ContainerBox(), ContainerBox()]
    yield made
    for each in made:
        each.remove()


@pytest.mark.container
def test_a_thread_goes_on_in_its_new_sandbox_and_no_other_thread_gets_its_run(model, boxes, saver):
    def agent(sandbox, saver):
        return create_deep_agent(
            chat(model.url), backend=sandbox, middleware=[RewindMiddleware(sandbox)], checkpointer=saver
        )

    old, new = map(Hosted, boxes)
    model.script += [execute("touch a"), meanwhile(old.calls.clear, execute("touch b")), "Done."]
    agent(old, saver).invoke(task(), thread())
    assert ["touch b" in command for _, command in old.calls if "ulimit -S -x" in command] == [True]

    model.script += [execute(SLEEP), rewind(1), "Done."]
    agent(new, saver).invoke(task("Go on."), thread())
    assert "now stopped: sleep 60" in last(model.requests[-1])
    assert (boxes[1].sh("ls"), len(runs())) == ("a", 1)

    model.script += ["Done."]
    agent(old, InMemorySaver()).invoke(task(), thread())
    assert (boxes[0].sh("ls").split(), len(runs())) == (["a", "b"], 2)


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_teammate_brings_the_run_to_a_new_place_only_if_they_share_it(model, tmp_path, saver, is_shared):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir()
    current, config = old, {"mirror": (tmp_path / "mirror").as_uri(), "replicas": True}

    def shared(_):
        return current

    builder = StateGraph(MessagesState).add_conditional_edges(START, lambda state: state["messages"][-1].text)
    for name, workspace in (("alice", shared), ("bob", shared if is_shared else new)):
        builder.add_node(name, create_agent(chat(model.url), middleware=[RewindMiddleware(workspace, config)]))
    team = builder.compile(checkpointer=saver)
    model.script += ["Done.", "Done."]
    (old / "a").touch()
    team.invoke(task("alice"), thread())
    current = new
    team.invoke(task("bob"), thread())
    assert (os.listdir(new), len(runs())) == ((["a"], 1) if is_shared else ([], 2))


def test_time_travel_to_before_the_first_step_keeps_the_run_at_another_path(model, tmp_path, saver):
    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir(), new.mkdir()
    config = {"mirror": (tmp_path / "mirror").as_uri(), "replicas": True}
    (old / "given").touch()
    model.script += [sh("touch made"), "Done.", "Done."]
    agent = with_middleware(model.url, old, saver, config)
    agent.invoke(task(), thread())
    with_middleware(model.url, new, saver, config).invoke(None, [*agent.get_state_history(thread())][-2].config)
    assert (os.listdir(new), len(runs())) == (["given"], 1)
