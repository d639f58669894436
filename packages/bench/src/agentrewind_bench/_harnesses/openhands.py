"""An OpenHands SDK conversation with `RewindAgent`."""

import agentrewind_bench._harnesses._quiet  # noqa: F401

# isort: split
import uuid
from typing import Any

from openhands.sdk import LLM, LocalConversation, Tool
from openhands.tools.terminal import TerminalTool
from pydantic import SecretStr

from agentrewind.docker import move
from agentrewind_bench._assignment import MODEL, MODEL_SECONDS, Assignment
from agentrewind_openhands import RewindAgent


def work(assignment: Assignment) -> None:
    if assignment.resume and assignment.container:
        move(assignment.resume, assignment.container)
    llm = LLM(
        model=f"openai/{MODEL}",
        base_url=assignment.model_url,
        api_key=SecretStr(assignment.key),
        timeout=MODEL_SECONDS,
        num_retries=0,
    )
    tools = [] if assignment.container else [Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})]
    conversation: Any = LocalConversation(
        agent=RewindAgent(llm=llm, tools=tools, config=assignment.config, container=assignment.container),
        workspace=assignment.state / "unused" if assignment.container else assignment.directory,
        persistence_dir=assignment.state / "conversations",
        conversation_id=uuid.UUID(int=1),
        max_iteration_per_run=10**9,
        # It would end episodes by a rule that the other harnesses lack.
        stuck_detection=False,
        visualizer=None,
    )
    try:
        conversation.send_message(assignment.prompt)
        conversation.run()
    finally:
        conversation.close()
