"""An OpenHands agent that can rewind. Usage: openhands_sdk.py WORKSPACE MODEL TASK

It needs `openhands-tools`, and reads LLM_API_KEY and LLM_BASE_URL.
"""

import os
import sys

from openhands.sdk import LLM, Conversation
from openhands.tools.preset.default import get_default_tools

from agentrewind_openhands import RewindAgent

workspace, model, task = sys.argv[1:]
llm = LLM(model=model, api_key=os.environ["LLM_API_KEY"], base_url=os.environ.get("LLM_BASE_URL"))
# All of AgentRewind's tools. Some read, write and run things past any guard on your own, so they are off by default.
agent = RewindAgent(llm=llm, tools=get_default_tools(enable_browser=False), config={"tools": "all"})
conversation = Conversation(agent=agent, workspace=workspace)
conversation.send_message(task)
conversation.run()
print(conversation.state.agent_state["agentrewind"])
