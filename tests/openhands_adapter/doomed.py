"""Runs a turn, and kills itself at the named instant of a rewind. Usage: doomed.py URL WORKSPACE STATE INSTANT"""

import os
import signal
import sys

from openhands.sdk import Conversation

from agentrewind import plugins
from agentrewind_openhands import RewindAgent
from tests.core.files.engine import in_this_process
from tests.openhands_adapter import agents
from tests.openhands_adapter.chat import terminal

url, workspace, state, chosen = sys.argv[1:]
passed = []


def reach(instant):
    passed.append(instant)
    if instant == chosen:
        os.kill(os.getpid(), signal.SIGKILL)


def on_rename(event, arguments):
    if event == "os.rename" and "asked" in passed and os.fsdecode(arguments[1]).endswith("second"):
        reach("between two files")


def on_event(event):
    if getattr(event, "tool_name", None) == "rewind":
        reach("asked")
    elif "The rewind is complete" in str(getattr(event, "llm_message", "")):
        reach("conversation moved")


class Watcher:
    @plugins.hookimpl
    def agentrewind_event(self, event):
        if event.kind == "checkpoint" and "conversation moved" in passed:
            reach("next checkpoint saved")


in_this_process()
sys.addaudithook(on_rename)
plugins.register(Watcher())
agent = RewindAgent(llm=agents.llm(url), tools=[terminal()])
options = {"persistence_dir": state, "conversation_id": agents.ID, "callbacks": [on_event], "visualizer": None}
conversation = Conversation(agent=agent, workspace=workspace, **options)
conversation.send_message("Do the task.")
conversation.run()
