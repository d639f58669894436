"""The same agent on an agent server. Usage: openhands_server.py URL WORKSPACE MODEL TASK

Start one with `python -m openhands.agent_server --host 127.0.0.1`, where this adapter is installed. WORKSPACE is a
directory there. It reads LLM_API_KEY and LLM_BASE_URL, and SESSION_API_KEY if the server has one.
"""

import os
import sys

from openhands.sdk import LLM, Conversation, Workspace
from openhands.tools.preset.default import get_default_tools

from agentrewind_openhands import RewindAgent

url, directory, model, task = sys.argv[1:]
llm = LLM(model=model, api_key=os.environ["LLM_API_KEY"], base_url=os.environ.get("LLM_BASE_URL"))
# All of AgentRewind's tools. Some read, write and run things past any guard on your own, so they are off by default.
agent = RewindAgent(llm=llm, tools=get_default_tools(enable_browser=False), config={"tools": "all", "max_rewinds": 5})
workspace = Workspace(host=url, working_dir=directory, api_key=os.environ.get("SESSION_API_KEY"))
conversation = Conversation(agent=agent, workspace=workspace)
conversation.send_message(task)
conversation.run()
conversation.close()
