"""A conversation that a test plays scripts in."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

from openhands.sdk import Conversation, Tool
from openhands.sdk.event import MessageEvent
from openhands.tools.terminal import TerminalTool

from agentrewind_openhands import RewindAgent
from tests.command import agentrewind
from tests.openhands_adapter import agents
from tests.script import Call, assert_no_orphans, last, unmerged

FINISH = Call("finish", {"message": "All done."})


def terminal(kind="tmux", **params):
    return Tool(name=TerminalTool.name, params={"terminal_type": kind, **params})


def typed(command, **more):
    return Call("terminal", {"command": command, **more})


def output(request):
    """The first line that the last command printed."""
    return last(request).removeprefix("\x1b[?2004l").splitlines()[0]


def run_example(name, model, *arguments, typing="", **variables):
    env = os.environ | {"LLM_BASE_URL": model.url, "LLM_API_KEY": "none"} | variables
    command = [sys.executable, Path(__file__).parents[2] / "examples" / name, *arguments]
    return subprocess.check_output(command, env=env, input=typing, text=True)


class Chat:
    def __init__(self, model, workspace, tools, mode="run", agent=None, build=RewindAgent, **options):
        self.mode, self._model = mode, model
        built = build(llm=agents.llm(model.url), tools=list(tools or [agents.SHELL]), **(agent or {}))
        self.conversation = Conversation(agent=built, workspace=workspace, visualizer=None, **options)
        self.state = self.conversation.state

    def play(self, *script, say="Do the task."):
        """Runs a turn, and returns the requests that the model got."""
        self._model.script[:], self._model.requests[:] = script, []
        if say:
            self.conversation.send_message(say)
        agents.run(self.conversation, self.mode)
        assert not self._model.script, "the agent stopped before the script did"
        for request in self._model.requests:
            assert_no_orphans(request)
        return list(map(unmerged, self._model.requests))

    def interrupt_at(self, path, *script):
        """Runs a turn, and interrupts it once this file exists."""

        async def interrupt():
            task = asyncio.create_task(self.conversation.arun())
            while not path.exists():
                await asyncio.sleep(0.01)
            self.conversation.interrupt()
            await task

        self._model.script[:] = script
        self.conversation.send_message("Do the task.")
        asyncio.run(interrupt())

    @property
    def status(self):
        return self.state.execution_status.value, self.state.agent_state["agentrewind"]["status"]

    @property
    def reply(self):
        """The last that a person was told."""
        said = [event for event in self.state.events if isinstance(event, MessageEvent) and event.source == "agent"]
        return said[-1].llm_message.content[0].text

    @property
    def run(self):
        return self.state.agent_state["agentrewind"]["run"]

    def command(self, name, *arguments):
        return agentrewind(name, self.run, *arguments).stdout

    def log(self):
        return json.loads(self.command("log", "--json"))
