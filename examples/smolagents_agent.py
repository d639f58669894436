"""A smolagents CodeAgent that can rewind. Usage: smolagents_agent.py WORKSPACE MODEL TASK

It needs `openai`, and reads OPENAI_API_KEY and OPENAI_BASE_URL.
"""

import subprocess
import sys

from smolagents import CodeAgent, OpenAIModel, tool

from agentrewind_smolagents import rewindable

workspace, model, task = sys.argv[1:]


@tool
def shell(command: str) -> str:
    """Run a bash command in the project's directory, and return its output.

    Args:
        command: The command to run.
    """
    done = subprocess.run(["bash", "-c", command], cwd=workspace, capture_output=True, text=True)
    return done.stdout + done.stderr


# All of AgentRewind's tools. Some read, write and run things past any guard on your own, so they are off by default.
agent = rewindable(CodeAgent(tools=[shell], model=OpenAIModel(model)), workspace=workspace, config={"tools": "all"})
answer = agent.run(task)
print(f"{agent.rewind_run} {agent.rewind_status}: {answer}")
