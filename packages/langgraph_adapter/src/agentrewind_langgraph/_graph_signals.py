"""How a rewindable graph's turn hears from its nodes, and stops them."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.runtime import RunControl

from agentrewind.adapter import ToolCall
from agentrewind_langgraph._graph_turn import GraphTurn


class Control(RunControl):
    """Drains for a rewind, as well as for whatever the caller's own control asks."""

    def __init__(self, turn: GraphTurn, callers: RunControl | None) -> None:
        super().__init__()
        self.rewind_host = turn
        self.callers = callers or RunControl()

    def request_drain(self, reason: str = "shutdown") -> None:
        self.callers.request_drain(reason)

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self.callers.drain_reason or ("rewind" if self.rewind_host.draining else None)


class Callbacks(BaseCallbackHandler):
    """LangChain waits for these before it goes on, in async code too."""

    raise_error = True

    def __init__(self, turn: GraphTurn) -> None:
        self._turn = turn

    @property
    def ignore_chain(self) -> bool:
        return True

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **kwargs: Any) -> None:
        arguments = kwargs.get("inputs") or {"command": input_str}
        self._turn.acting(ToolCall(kwargs.get("tool_call_id") or "", serialized.get("name", ""), arguments))

    def on_chat_model_start(self, serialized: dict[str, Any], messages: Any, **kwargs: Any) -> None:
        # Inside a subgraph, other nodes may be at work.
        if "|" not in (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns", "|"):
            self._turn.waiting_for_model(True)

    def on_llm_end(self, response: Any, **kwargs: Any) -> None:
        self._turn.waiting_for_model(False)

    def on_llm_error(self, error: BaseException, **kwargs: Any) -> None:
        self._turn.waiting_for_model(False)
