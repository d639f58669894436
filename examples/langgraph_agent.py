"""A deep agent that can rewind. Usage: langgraph_agent.py WORKSPACE MODEL TASK

It needs `deepagents`, and reads OPENAI_API_KEY and OPENAI_BASE_URL.
"""

import sys

from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_openai import ChatOpenAI

from agentrewind_langgraph import RewindMiddleware

workspace, model, task = sys.argv[1:]
# All of AgentRewind's tools. Some read, write and run things past any guard on your own, so they are off by default.
config = {"tools": "all"}
agent = create_deep_agent(
    ChatOpenAI(model=model),
    backend=FilesystemBackend(root_dir=workspace, virtual_mode=True),
    middleware=[RewindMiddleware(workspace=workspace, config=config)],
)

for event in agent.stream({"messages": [{"role": "user", "content": task}]}, stream_mode="custom"):
    print(event)
