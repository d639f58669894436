"""Conversations as users build them, on the real model client."""

import asyncio
import subprocess
import uuid

from openhands.sdk import LLM, Conversation, Tool
from openhands.sdk.conversation.exceptions import ConversationRunError
from openhands.sdk.tool import Action, Observation, ToolDefinition, ToolExecutor, register_tool

from agentrewind_openhands import RewindAgent
from tests.script import ScriptedModel

ID = uuid.UUID(int=1)
_OPTIONS = {"num_retries": 0, "input_cost_per_token": 0.001, "output_cost_per_token": 0.001}


class Model(ScriptedModel):
    def answer(self, request):
        """A server also asks for a title, at no fixed moment."""
        return super().answer(request) if request.get("tools") else {"role": "assistant", "content": "A title"}


def llm(url, **options):
    return LLM(model="openai/scripted", base_url=url, api_key="none", **(_OPTIONS | options))


class ShellAction(Action):
    command: str


class ShellObservation(Observation):
    pass


class _Shell(ToolExecutor):
    def __call__(self, action, conversation=None):
        directory = conversation.workspace.working_dir
        done = subprocess.run(["bash", "-c", action.command], cwd=directory, capture_output=True, text=True)
        if done.returncode:
            return ShellObservation.from_text(f"{done.stdout}{done.stderr}Exit code {done.returncode}.", is_error=True)
        return ShellObservation.from_text(done.stdout or "(no output)")


class ShellTool(ToolDefinition):
    """A user's own tool, with a fresh shell for each command."""

    @classmethod
    def create(cls, conv_state=None):
        return [cls(description="Run.", action_type=ShellAction, observation_type=ShellObservation, executor=_Shell())]


register_tool("shell", ShellTool)
SHELL = Tool(name="shell")


def run(conversation, mode="run"):
    """Raises what went wrong, and not the SDK's wrapper around it."""
    try:
        asyncio.run(conversation.arun()) if mode == "arun" else conversation.run()
    except ConversationRunError as error:
        raise error.original_exception from None


def conformance_turn(mode, url, workspace, state, config, text):
    agent = RewindAgent(llm=llm(url), tools=[SHELL], config=config)
    # OpenHands' own stuck detector would end the scenarios about stalls.
    options = {"persistence_dir": state, "conversation_id": ID, "stuck_detection": False, "visualizer": None}
    conversation = Conversation(agent=agent, workspace=workspace, **options)
    try:
        if text:
            conversation.send_message(text)
        run(conversation, mode)
        return conversation.state.agent_state["agentrewind"]["status"]
    finally:
        conversation.close()
