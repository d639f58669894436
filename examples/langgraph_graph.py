"""A StateGraph of your own that can rewind. Usage: langgraph_graph.py WORKSPACE MODEL TASK

It reads OPENAI_API_KEY and OPENAI_BASE_URL. The model's commands run on this machine.
"""

import subprocess
import sys

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from agentrewind_langgraph import rewind_tools, rewindable

workspace, model_name, task = sys.argv[1:]


@tool
def shell(command: str) -> str:
    """Run a shell command in the repository."""
    done = subprocess.run(command, shell=True, cwd=workspace, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}Exit code {done.returncode}."


# All of AgentRewind's tools. Some read, write and run things past any guard on your own, so they are off by default.
config = {"tools": "all"}
tools = [shell, *rewind_tools(config, workspace=workspace)]
model = ChatOpenAI(model=model_name).bind_tools(tools)

builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = rewindable(builder.compile(checkpointer=InMemorySaver()), workspace=workspace, at=["model"], config=config)

result = graph.invoke({"messages": [{"role": "user", "content": task}]}, {"configurable": {"thread_id": "1"}})
print(result["messages"][-1].text)
