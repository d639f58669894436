"""An OpenHands SDK conversation with `RewindAgent`."""

import agentrewind_bench._harnesses._quiet  # noqa: F401

# isort: split
import uuid
from typing import Any

from openhands.sdk import LLM, LocalConversation, Tool
from openhands.tools.terminal import TerminalTool
from pydantic import SecretStr

from agentrewind.docker import move
from agentrewind_bench._turn import MODEL, MODEL_SECONDS, Turn
from agentrewind_openhands import RewindAgent


def work(turn: Turn) -> None:
    if turn.resume and turn.container:
        move(turn.resume, turn.container)
    llm = LLM(
        model=f"openai/{MODEL}",
        base_url=turn.model_url,
        api_key=SecretStr(turn.key),
        timeout=MODEL_SECONDS,
        num_retries=0,
    )
    tools = [] if turn.container else [Tool(name=TerminalTool.name, params={"terminal_type": "subprocess"})]
    conversation: Any = LocalConversation(
        agent=RewindAgent(llm=llm, tools=tools, config=turn.config, container=turn.container),
        workspace=turn.state / "unused" if turn.container else turn.directory,
        persistence_dir=turn.state / "conversations",
        conversation_id=uuid.UUID(int=1),
        max_iteration_per_run=10**9,
        # It would end episodes by a rule that the other harnesses lack.
        stuck_detection=False,
        visualizer=None,
    )
    try:
        conversation.send_message(turn.prompt)
        conversation.run()
    finally:
        conversation.close()
