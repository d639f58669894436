import operator
import os
import threading
from contextlib import suppress
from typing import Annotated, Any, NotRequired

import pytest
from deepagents.backends import FilesystemBackend
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelCallLimitMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
)
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool, tool
from langgraph.channels import Topic
from langgraph.errors import GraphRecursionError
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command

from agentrewind import RewindError
from agentrewind.adapter import saved_run
from agentrewind_langgraph import RewindMiddleware, _state, rewind_tools
from tests.langgraph_adapter.agents import chat, deep_agent, shell_in, task, thread, with_middleware
from tests.script import LIST, Call, ScriptedModel, assert_no_orphans, everything, last, rewind, sh


def test_it_needs_no_checkpointer_and_no_thread(model, workspace):
    agent = with_middleware(model.url, workspace, None)
    for _ in range(2):
        model.script += [sh("touch x"), rewind(0), "Done."]
        result = agent.invoke(task())
        assert (set(result), result["rewind_status"]) == ({"messages", "rewind_status"}, "finished")
        assert not os.listdir(workspace)


@pytest.fixture
def summarizing(model, workspace, saver):
    with ScriptedModel(["SUMMARY"] * 20) as summarizer:
        summary = SummarizationMiddleware(chat(summarizer.url), trigger=("messages", 7), keep=("messages", 2))
        yield with_middleware(model.url, workspace, saver, more=[summary])


@pytest.mark.parametrize("target", [1, 3])
def test_a_rewind_across_a_summarization(summarizing, model, workspace, target):
    model.script += [*(sh(f"touch {number}") for number in range(4)), rewind(target), "Done."]
    summarizing.invoke(task(), thread())
    assert ["SUMMARY" in everything(request) for request in model.requests[1:5]] == [False, False, True, True]
    assert model.requests[5]["messages"][:-1] == model.requests[target]["messages"]
    assert len(os.listdir(workspace)) == target


def test_lessons_survive_a_summarization(summarizing, model):
    model.script += [rewind(0, "LESSON"), *(sh(f"touch {number}") for number in range(6)), "Done."]
    summarizing.invoke(task(), thread())
    assert "SUMMARY" in everything(model.requests[-1])
    for request in model.requests[1:]:
        assert everything(request).count("LESSON") == 1
        assert_no_orphans(request)


def test_a_lesson_that_only_the_request_lacks_is_added_at_its_end(model, workspace):
    class Trimming(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            messages = request.messages
            return handler(request.override(messages=[messages[0], *messages[2:]] if model.requests[1:] else messages))

    model.script += [rewind(0, "LESSON"), sh("ls"), sh("pwd"), "Done."]
    middleware = [Trimming(), RewindMiddleware(workspace)]
    create_agent(chat(model.url), [shell_in(workspace)], middleware=middleware).invoke(task())
    assert "LESSON" in last(model.requests[2])
    assert model.requests[3]["messages"][:-2] == model.requests[2]["messages"]
    assert everything(model.requests[3]).count("LESSON") == 1


def test_a_message_that_a_rewind_carried_outlasts_a_summarization_as_a_guard_left_it(model, workspace, saver):
    model.script += ["Done.", rewind(0), *(sh(f"touch {number}") for number in range(6)), "Done."]
    with ScriptedModel(["SUMMARY"] * 20) as summarizer:
        summary = SummarizationMiddleware(chat(summarizer.url), trigger=("messages", 7), keep=("messages", 2))
        agent = with_middleware(model.url, workspace, saver, more=[PIIMiddleware("email"), summary])
        agent.invoke(task(), thread())
        agent.invoke(task("Also mail bob@example.com"), thread())
    assert "SUMMARY" in everything(model.requests[-1])
    for request in model.requests[1:]:
        assert [everything(request).count(each) for each in ("Also mail", "bob@")] == [1, 0]


def test_the_optional_arguments_take_null_under_strict_schemas(model, workspace):
    class Strict(AgentMiddleware):
        def wrap_model_call(self, request, handler):
            return handler(request.override(model_settings={"strict": True}))

    model.script += [sh("touch x"), LIST, rewind(0), "Done."]
    middleware = [RewindMiddleware(workspace, shell=True), Strict()]
    create_agent(chat(model.url), middleware=middleware).invoke(task())
    assert all(tool["function"]["strict"] for tool in model.requests[0]["tools"])
    calls = [call.arguments for each in model.conversations[2] for call in each.calls]
    assert calls == [{"command": "touch x", "timeout": None}, {"before": None}]
    assert "touch x" in last(model.requests[2]) and "rewind is complete" in last(model.requests[3])
    assert not os.listdir(workspace)


@pytest.mark.parametrize("limit", ["thread_limit", "run_limit"])
def test_the_model_call_limit_keeps_counting(model, workspace, saver, limit):
    model.script += [rewind(0, f"Lesson {number}.") for number in range(9)]
    agent = with_middleware(model.url, workspace, saver, more=[ModelCallLimitMiddleware(**{limit: 5})])
    assert agent.invoke(task(), thread())["rewind_status"] == "stopped"
    assert len(model.requests) == 5


def test_the_tool_call_limit_keeps_counting(model, workspace, saver):
    model.script += [sh("echo >> ../count"), rewind(0), sh("echo >> ../count"), "Done."]
    limit = ToolCallLimitMiddleware(tool_name="shell", thread_limit=1)
    with_middleware(model.url, workspace, saver, more=[limit]).invoke(task(), thread())
    assert (workspace.parent / "count").read_text() == "\n"


def test_a_limit_listed_first_still_ends_the_run(model, workspace):
    model.script += [rewind(0)]
    middleware = [ModelCallLimitMiddleware(run_limit=1), RewindMiddleware(workspace, {"checks": ["false"]})]
    assert create_agent(chat(model.url), middleware=middleware).invoke(task())["rewind_status"] == "stopped"


class State(AgentState):
    plain: NotRequired[str]
    later: NotRequired[str]
    summed: Annotated[list[int], operator.add]
    topic: Annotated[list[int], Topic(int, accumulate=True)]
    spent: Annotated[int, operator.add]
    handle: NotRequired[Any]


def writing(*updates):
    remaining = list(updates)

    @tool
    def write(runtime: ToolRuntime) -> Command:
        """Write."""
        return Command(update=remaining.pop(0) | {"messages": [ToolMessage("ok", tool_call_id=runtime.tool_call_id)]})

    return write


def test_every_kind_of_channel_goes_back_unless_it_is_carried(model, workspace, saver):
    write = writing(
        {"plain": "a", "summed": [1], "topic": 1, "spent": 1},
        {"plain": "b", "summed": [2], "topic": 2, "spent": 1, "later": "x"},
    )
    middleware = [RewindMiddleware(workspace, carry=["spent"])]
    agent = create_agent(chat(model.url), [write], middleware=middleware, state_schema=State, checkpointer=saver)
    model.script += [Call("write", {}), Call("write", {}), rewind(1), "Done."]
    for state in (agent.invoke(task(), thread()), agent.get_state(thread()).values):
        assert [state[key] for key in ("plain", "summed", "topic", "spent")] == ["a", [1], [1], 2]
        assert "later" not in state


def test_a_value_that_cannot_be_saved_is_reported_and_left(model, workspace, caplog):
    lock = threading.Lock()
    model.script += [sh("touch x"), rewind(0), "Done."]
    agent = with_middleware(model.url, workspace, None, state_schema=State)
    assert agent.invoke(task() | {"handle": lock})["handle"] is lock
    assert caplog.text.count("the state key handle") == 1
    assert not os.listdir(workspace)


@pytest.mark.parametrize(("decision", "left"), [("approve", []), ("reject", ["x"])])
def test_a_person_can_be_asked_to_approve_a_rewind(model, workspace, saver, decision, left):
    agent = with_middleware(model.url, workspace, saver, more=[HumanInTheLoopMiddleware({"rewind": True})])
    model.script += [sh("touch x"), rewind(0), "Done."]
    assert agent.invoke(task(), thread())["__interrupt__"]
    agent.invoke(Command(resume={"decisions": [{"type": decision}]}), thread())
    assert os.listdir(workspace) == left


def test_deepagents_virtual_files_go_back(model, workspace, saver):
    writes = [Call("write_file", {"file_path": f"/{name}", "content": "text"}) for name in "ab"]
    model.script += [*writes, rewind(1), "Done."]
    agent = deep_agent(model.url, workspace, saver)
    assert list(agent.invoke(task(), thread())["files"]) == ["/a"]
    assert list(agent.get_state(thread()).values["files"]) == ["/a"]


def test_a_parents_rewind_undoes_a_subagents_files(model, workspace, saver):
    delegate = Call("task", {"description": "Write a file.", "subagent_type": "general-purpose"})
    write = Call("write_file", {"file_path": "/x", "content": "text"})
    model.script += [delegate, write, "Written.", sh("cp x .."), rewind(0), "Done."]
    backend = FilesystemBackend(root_dir=workspace, virtual_mode=True)
    deep_agent(model.url, workspace, saver, backend=backend).invoke(task(), thread())
    assert (workspace.parent / "x").exists()
    assert not os.listdir(workspace)


def test_a_nested_agent_in_the_same_workspace_leaves_rewinding_to_its_parent(model, workspace, saver):
    inner = with_middleware(model.url, workspace, None)

    @tool
    def delegate() -> str:
        """Delegate."""
        return inner.invoke(task())["messages"][-1].text

    model.script += [Call("delegate", {}), sh("touch x"), rewind(0), "Gave up.", rewind(0), "Done."]
    with_middleware(model.url, workspace, saver, tools=[delegate]).invoke(task(), thread())
    assert "Only the main agent can rewind" in last(model.requests[3])
    assert not os.listdir(workspace)


def test_the_tools_alone_never_claim_a_rewind(model, workspace):
    model.script += [rewind(0), "Done."]
    create_agent(chat(model.url), [shell_in(workspace), *rewind_tools()]).invoke(task())
    assert "Nothing was done" in last(model.requests[1])


def test_the_state_is_serialized_once_for_each_step_and_once_at_the_end(model, workspace, monkeypatch):
    saves, save = [], _state.StateCodec.save
    monkeypatch.setattr(_state.StateCodec, "save", lambda *arguments: saves.append(1) or save(*arguments))
    model.script += [sh("touch x"), sh("touch y"), "Done."]
    with_middleware(model.url, workspace, None).invoke(task())
    assert len(saves) == 4


def test_an_application_names_its_run_and_keeps_its_secrets(model, workspace, monkeypatch):
    monkeypatch.setenv("APP_KEY", "secret")
    options = {"run": "mine", "harness": "my app", "details": {"model": "m"}, "withheld": "APP_KEY"}
    model.script += [sh("echo $APP_KEY."), "Done."]
    create_agent(chat(model.url), middleware=[RewindMiddleware(workspace, shell=True, **options)]).invoke(task())
    assert last(model.requests[1]).strip() == "."
    assert (saved_run("mine").harness, saved_run("mine").details) == ("my app", {"model": "m"})
    with pytest.raises(RewindError, match="name different runs"):
        RewindMiddleware(workspace, run="mine", resume="other")


@pytest.mark.parametrize("limit", [24, 25])
def test_the_recursion_limit_allows_as_many_model_calls_as_without_it(model, workspace, limit):
    def calls(middleware, steps):
        model.requests.clear()
        model.script[:] = [*(Call("look", {"at": number}) for number in range(steps)), "Done."]
        look = StructuredTool.from_function(lambda at: at, name="look", description="Look.")
        with suppress(GraphRecursionError):
            create_agent(chat(model.url), [look], middleware=middleware).invoke(task(), {"recursion_limit": limit})
            return "ended", len(model.requests)
        return "stopped", len(model.requests)

    for steps in (11, 12):
        assert calls([RewindMiddleware(workspace)], steps) == calls([], steps)
