"""What people say, send and edit outlasts the model's rewinds. What the graph's own code writes does not."""

import asyncio
import operator
import os
from base64 import b64encode
from inspect import signature
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langchain_core.messages import convert_to_openai_messages
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Overwrite, interrupt

from agentrewind_langgraph import RewindMiddleware, rewind_tools, rewindable, transcript
from tests.langgraph_adapter.agents import chat, loop, shell_in, task, thread, with_middleware
from tests.script import Call, everything, last, meanwhile, rewind, sh

PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElDVFVSRQ=="}}
FILE = {"type": "file", "file": {"filename": "spec.pdf", "file_data": "data:application/pdf;base64,RklMRQ=="}}


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def run(graph, given):
        return (
            asyncio.run(graph.ainvoke(given, thread())) if request.param == "async" else graph.invoke(given, thread())
        )

    return run


@pytest.fixture
def agent_with(model, workspace, saver):
    """A `create_agent` with more middleware, made rewindable in one of three ways."""

    def build(kind, *more):
        if kind == "middleware":
            return with_middleware(model.url, workspace, saver, more=more)
        agent = create_agent(chat(model.url), [shell_in(workspace), *rewind_tools()], middleware=more)
        if kind == "rewindable":
            return rewindable(agent.copy({"checkpointer": saver}), workspace, ["model"])
        outer = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
        return rewindable(outer.compile(checkpointer=saver), workspace, ["agent"])

    return build


@tool
def log_in() -> str:
    """Ask the user to log in."""
    return f"Logged in as {interrupt('Who?')['name']}."


def test_an_answer_is_carried_as_the_model_saw_it(build, model, workspace, saver, invoke):
    model.script += [[sh("echo SIBLING"), Call("log_in", {})], rewind(0, "A"), rewind(0, "B"), "Done."]
    invoke(build(model.url, workspace, saver, tools=[log_in]), task())
    invoke(build(model.url, workspace, saver, tools=[log_in]), Command(resume={"name": "ada", "password": "hunter2"}))
    for request in model.requests[2:]:
        assert [everything(request).count(each) for each in ("Logged in as ada.", "hunter2", "SIBLING")] == [1, 0, 0]


@pytest.mark.parametrize("mode", ["batched", "per_call"])
@pytest.mark.parametrize("kind", ["middleware", "rewindable", "subgraph"])
def test_a_review_is_carried_unless_it_is_a_plain_approval(agent_with, model, kind, mode, invoke):
    decisions = {
        "echo APPROVED": {"type": "approve"},
        "echo 1": {"type": "reject", "message": "REJECTED"},
        "echo 2": {"type": "respond", "message": "RESPONDED"},
        "echo 3": {"type": "edit", "edited_action": {"name": "shell", "args": {"command": "printf EDIT%s ED"}}},
    }
    reviewed = {"allowed_decisions": ["approve", "reject", "respond", "edit"]}
    reviewed["when"] = lambda request: request.tool_call["args"]["command"] in decisions
    options = {} if mode == "batched" else {"interrupt_mode": mode}
    if options.keys() - signature(HumanInTheLoopMiddleware).parameters.keys():
        pytest.skip("This LangChain reviews only in batches.")
    agent = agent_with(kind, HumanInTheLoopMiddleware({"shell": reviewed}, **options))
    model.script += [[sh("echo SIBLING"), *map(sh, decisions)], rewind(0), "Done."]
    interrupts = invoke(agent, task())["__interrupt__"]
    if mode == "batched":
        # Older versions have no `when`, and ask about every call.
        asked = [each["args"]["command"] for each in interrupts[0].value["action_requests"]]
        invoke(agent, Command(resume={"decisions": [decisions.get(each, {"type": "approve"}) for each in asked]}))
    else:
        invoke(agent, Command(resume={each.id: decisions[each.value["args"]["command"]] for each in interrupts}))
    words = ("SIBLING", "APPROVED", "REJECTED", "RESPONDED", "EDITED")
    assert [everything(model.requests[1]).count(each) for each in words] == [1] * 5
    assert [last(model.requests[2]).count(each) for each in words] == [0, 0, 1, 1, 1]


class Dicts(TypedDict):
    messages: Annotated[list[dict], operator.add]


def summarizing(kind, model, workspace, saver, before):
    """Before the requests whose numbers are keys of `before`, the messages become what that function returns."""

    def summarize(state):
        shorten = before.pop(len(model.requests), None)
        return shorten and {"messages": Overwrite(shorten(state["messages"]))}

    class Summary(AgentMiddleware):
        def before_model(self, state, runtime):
            return summarize(state)

    if kind == "middleware":
        return with_middleware(model.url, workspace, saver, more=[Summary()])
    tools = [shell_in(workspace), *rewind_tools()]
    bound, written = chat(model.url).bind_tools(tools), convert_to_openai_messages if kind == "dicts" else list

    def run_tools(state):
        calls = transcript(state["messages"])[-1].calls
        asked = [{"type": "tool_call", "id": id, "name": name, "args": arguments} for id, name, arguments in calls]
        return {"messages": written(ToolNode(tools).invoke(asked)["messages"])}

    builder = StateGraph(Dicts if kind == "dicts" else MessagesState)
    builder.add_node("summarize", summarize).add_node("tools", run_tools)
    builder.add_node("model", lambda state: {"messages": written([bound.invoke(state["messages"])])})
    builder.add_edge(START, "summarize").add_edge("summarize", "model").add_edge("tools", "summarize")
    builder.add_conditional_edges("model", lambda state: "tools" if transcript(state["messages"])[-1].calls else END)
    return rewindable(builder.compile(checkpointer=saver), workspace, ["model"])


def say(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize("kind", ["middleware", "rewindable", "dicts"])
def test_a_picture_and_a_file_are_carried_whole_and_once(model, workspace, saver, kind):
    # The first summary moves the user's message, and the second drops the memory that carried it.
    before = {2: lambda messages: [messages[0], *messages[2:]], 5: lambda messages: messages[:1]}
    graph = summarizing(kind, model, workspace, saver, before)
    model.script += ["Done.", sh("ls"), rewind(0, "A"), rewind(0, "B"), sh("pwd"), sh("ls"), rewind(0, "C"), "Done."]
    graph.invoke(say(text("Do the task.")), thread())
    graph.invoke(say(text("Make it look so."), PICTURE, FILE), thread())
    assert not before and len(model.requests) == 8
    for request in model.requests[1:]:
        parts = [part for each in request["messages"] if isinstance(each["content"], list) for part in each["content"]]
        assert [part for part in parts if part["type"] != "text"] == [PICTURE, FILE]
        assert everything(request).count("Make it look so.") == 1


def test_a_file_that_is_given_as_bytes_is_carried_as_base64():
    (message,) = transcript(say({"type": "media", "mime_type": "audio/wav", "data": b"\xff\xfe"})["messages"])
    assert message.attachments == [{"type": "media", "mime_type": "audio/wav", "data": b64encode(b"\xff\xfe").decode()}]


@pytest.mark.parametrize("kind", ["middleware", "rewindable", "dicts"])
def test_a_lesson_that_was_summarized_away_is_added_at_the_end_and_stays_there(model, workspace, saver, kind):
    graph = summarizing(kind, model, workspace, saver, {2: lambda messages: messages[:1]})
    model.script += [rewind(0, "LESSON"), sh("ls"), sh("pwd"), rewind(3, "OTHER"), "Done."]
    graph.invoke({"messages": [{"role": "user", "content": "Do the task."}]}, thread())
    reminded, following, rewound = (request["messages"] for request in model.requests[2:])
    assert [message["content"].count("LESSON") for message in reminded] == [0, 1]
    assert following[:2] == reminded == rewound[:-1]
    assert [everything(request).count("LESSON") for request in model.requests[3:]] == [1, 1]


@pytest.mark.parametrize("kind", ["middleware", "rewindable"])
def test_what_hooks_write_goes_back_and_an_edit_during_the_model_call_stays(agent_with, model, workspace, kind, invoke):
    written = []

    def write(name):
        if len(model.requests) in (1, 2) and name not in written:
            written.append(name)
            (workspace / name).touch()

    class Writer(AgentMiddleware):
        def before_agent(self, state, runtime):
            write("before_agent")

        def before_model(self, state, runtime):
            write("before_model")

        def wrap_model_call(self, request, handler):
            write("before_request")
            response = handler(request)
            write(f"after_request{len(model.requests)}")
            return response

        async def awrap_model_call(self, request, handler):
            write("before_request")
            response = await handler(request)
            write(f"after_request{len(model.requests)}")
            return response

        def after_model(self, state, runtime):
            write(f"after_model{len(model.requests)}")

        def after_agent(self, state, runtime):
            write("after_agent")

    agent = agent_with(kind, Writer())
    model.script += ["Done.", meanwhile((workspace / "mine").touch, sh("ls")), rewind(0), "Done."]
    invoke(agent, task())
    invoke(agent, task("Go on."))
    assert len(written) == 8
    assert os.listdir(workspace) == ["mine"]


def test_what_a_plain_node_writes_beside_the_model_goes_back(model, workspace, saver):
    def write(state):
        if len(model.requests) < 2:
            (workspace / f"by-node-{len(state['messages'])}").touch()

    builder = loop(model.url, workspace).add_node("write", write).add_edge(START, "write").add_edge("tools", "write")
    model.script += [sh("ls"), sh("ls"), rewind(0), "Done."]
    rewindable(builder.compile(checkpointer=saver), workspace, ["model"]).invoke(task(), thread())
    assert "Files removed: by-node-1" in last(model.requests[3])
    assert not os.listdir(workspace)


def test_a_resume_from_the_store_with_no_config_keeps_the_runs_own(model, workspace):
    def agent(config, **options):
        return create_agent(chat(model.url), middleware=[RewindMiddleware(workspace, config, shell=True, **options)])

    model.script += ["Done.", sh("touch .env x"), rewind(0), "Done."]
    agent({"exclude": [".env"]}, run="job").invoke(task())
    agent(None, resume="job").invoke(task("More."))
    assert os.listdir(workspace) == [".env"]


def test_what_a_node_writes_as_it_reads_a_reply_goes_back(model, workspace, saver):
    def generate(state):
        for chunk in chat(model.url).stream("Write it."):
            if chunk.text:
                (workspace / "generated").write_text(chunk.text)

    builder = loop(model.url, workspace).add_node("generate", generate)
    builder.edges.remove(("tools", "model"))
    builder.add_edge("tools", "generate").add_edge("generate", "model")
    model.script += [sh("ls"), "print(1)", rewind(0), "Done."]
    rewindable(builder.compile(checkpointer=saver), workspace, ["model"]).invoke(task(), thread())
    assert "Files removed: generated" in last(model.requests[-1])
