"""The agents that users build, on the real model client."""

import asyncio
import subprocess

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from agentrewind_langgraph import RewindMiddleware, rewind_tools, rewindable


def chat(url):
    return ChatOpenAI(model="scripted", base_url=url, api_key="none", max_retries=0)


def shell_in(workspace):
    def shell(command: str) -> str:
        """Run a command."""
        done = subprocess.run(["bash", "-c", command], cwd=workspace, capture_output=True, text=True)
        if done.returncode:
            raise ToolException(f"{done.stdout}{done.stderr}Exit code {done.returncode}.")
        return done.stdout or "(no output)"

    return StructuredTool.from_function(shell, handle_tool_error=True)


def with_middleware(url, workspace, saver, config=None, more=(), tools=(), **options):
    middleware = [RewindMiddleware(workspace, config), *more]
    return create_agent(chat(url), [shell_in(workspace), *tools], middleware=middleware, checkpointer=saver, **options)


def deep_agent(url, workspace, saver, config=None, **options):
    from deepagents import create_deep_agent

    middleware = [RewindMiddleware(workspace, config)]
    return create_deep_agent(chat(url), [shell_in(workspace)], middleware=middleware, checkpointer=saver, **options)


def loop(url, workspace, config=None, state=MessagesState, tools=()):
    """The usual model and tools, not yet compiled."""
    tools = [shell_in(workspace), *rewind_tools(config), *tools]
    model = chat(url).bind_tools(tools)

    def call_model(state):
        return {"messages": [model.invoke(state["messages"] if isinstance(state, dict) else state.messages)]}

    builder = StateGraph(state)
    builder.add_node("model", call_model)
    builder.add_node("tools", ToolNode(tools))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    return builder


def own_graph(url, workspace, saver, config=None, tools=(), **options):
    graph = loop(url, workspace, config, tools=tools).compile(checkpointer=saver, **options)
    return rewindable(graph, workspace=workspace, at=["model"], config=config)


def thread(name="1", **more):
    return {"configurable": {"thread_id": name}, **more}


def task(text="Do the task."):
    return {"messages": [("user", text)]}


def conformance_turn(mode, builder, url, workspace, state, config, text):
    build, database, given = globals()[builder], f"{state}/checkpoints.db", text and task(text)

    async def astream():
        async with AsyncSqliteSaver.from_conn_string(database) as saver:
            graph = build(url, workspace, saver, config)
            return [event async for event in graph.astream(given, thread(), stream_mode="custom")]

    def stream():
        with SqliteSaver.from_conn_string(database) as saver:
            return list(build(url, workspace, saver, config).stream(given, thread(), stream_mode="custom"))

    events = asyncio.run(astream()) if mode == "async" else stream()
    return next(event["status"] for event in events if event["type"] == "agentrewind.end")
