"""A conversation that a test plays scripts in."""

import asyncio
import json
import os
from pathlib import Path

from openhands.sdk import Conversation, Tool
from openhands.sdk.event import MessageEvent
from openhands.sdk.hooks import HookConfig
from openhands.tools.terminal import TerminalTool

from agentrewind_openhands import RewindAgent
from tests import warm
from tests.command import in_process
from tests.openhands_adapter import agents
from tests.script import Call, assert_no_orphans, last, unmerged

EXAMPLES = Path(__file__).parents[2] / "examples"
SDK_IMPORTS = "import openhands.sdk, openhands.tools.preset.default, openhands.tools.terminal, openai.resources.chat"
FINISH = Call("finish", {"message": "All done."})


def terminal(kind="tmux", **params):
    return Tool(name=TerminalTool.name, params={"terminal_type": kind, **params})


def typed(command, **more):
    return Call("terminal", {"command": command, **more})


def hook(event, command):
    return HookConfig.from_dict({"hooks": {event: [{"hooks": [{"command": command}]}]}})


def output(request):
    """The first line that the last command printed."""
    return last(request).removeprefix("\x1b[?2004l").splitlines()[0]


def model_variables(model):
    return os.environ | {"LLM_BASE_URL": model.url, "LLM_API_KEY": "none"}


def run_example(name, model, *arguments):
    done = warm.run(SDK_IMPORTS, EXAMPLES / name, *arguments, env=model_variables(model))
    assert done.returncode == 0, done.stderr
    return done.stdout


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
        return in_process(name, self.run, *arguments)

    def log(self):
        return json.loads(self.command("log", "--json"))
