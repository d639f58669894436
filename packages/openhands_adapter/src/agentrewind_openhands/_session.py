"""What AgentRewind keeps for one conversation from one `run()` to the next."""

import threading
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from openhands.sdk import LocalConversation
from openhands.sdk.conversation.state import ConversationExecutionStatus
from openhands.sdk.event import ActionEvent, Event
from openhands.sdk.tool import ToolDefinition

from agentrewind import RewindError
from agentrewind_openhands import _tools
from agentrewind_openhands._branch import Branch
from agentrewind_openhands._internals import exported_secrets
from agentrewind_openhands._settings import NAME, Settings, run_name, workspace_of
from agentrewind_openhands._terminal import RunTool, Terminal
from agentrewind_openhands._tool_state import UndoHistories
from agentrewind_openhands._transcript import Transcriber
from agentrewind_openhands._turn import Turn

current: ContextVar["Session | None"] = ContextVar("agentrewind_session", default=None)
"""The one that is running. A conversation that is made meanwhile is a subagent's or a hook's."""

_sessions: WeakKeyDictionary[LocalConversation, "Session"] = WeakKeyDictionary()


class Session:
    """It holds its conversation only during a turn, so that the conversation can be freed."""

    def __init__(self) -> None:
        self.parent: Session | None = None
        self.settings: Settings | None = None
        self.turn: Turn | None = None
        self.status_before: ConversationExecutionStatus | None = None
        """As `run()` found it. None outside one."""
        self.transcribe = Transcriber()
        self._workspace = ""
        self._undo = UndoHistories()
        self._terminal: Terminal | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, conversation: LocalConversation) -> "Session":
        return _sessions.get(conversation) or _sessions.setdefault(conversation, cls())

    def has_own_run(self, conversation: LocalConversation) -> bool:
        if self.settings is None and (spec := next((t for t in conversation.agent.tools if t.name == NAME), None)):
            self.settings = Settings.from_params(spec.params)
        return self.turn is not None or (self.settings is not None and not self._outer_turn(conversation))

    def open(self, conversation: LocalConversation) -> Turn:
        if self.turn is None:
            assert self.settings is not None
            terminal = self._find_terminal(conversation)
            if self.settings.container is not None:
                _require_no_local_tools(conversation)
            recovery = self.settings.open(conversation)
            self._workspace = workspace_of(conversation)
            branch = Branch(conversation, self.transcribe, self._undo)
            self.turn = Turn(run_name(conversation), recovery, branch, self.status_before)
            if terminal and terminal.was_used:
                recovery.attach_shell(terminal, exported_secrets(conversation))
        return self.turn

    def run_tool(self, conversation: LocalConversation, event: ActionEvent, run: RunTool) -> list[Event]:
        own = self.turn
        if not (turn := own or self._outer_turn(conversation)):
            return run(event)
        tool: ToolDefinition[Any, Any] | None = conversation.agent.tools_map.get(event.tool_name)
        with turn.tool_running(event):
            if _tools.is_ours(tool):
                refusal = "Only the main agent can rewind. Finish, and tell it what went wrong.", True
                return [_tools.result(event, *(turn.answer(event) if own else refusal))]
            executor = tool and tool.executor
            if (terminal := self._find_terminal(conversation)) and terminal.executor is executor:
                if own:
                    return terminal.execute(turn.recovery, conversation, event, run)
                return terminal.execute_for_subagent(turn.recovery, event, run)
            results = run(event)
            if own:
                self._undo.record(executor, event, results)
            return results

    def _outer_turn(self, conversation: LocalConversation) -> Turn | None:
        """That of an agent whose checkpoints cover this one's work."""
        outer = self.parent
        while outer:
            if outer.turn and f"{workspace_of(conversation)}/".startswith(f"{outer._workspace}/"):
                return outer.turn
            outer = outer.parent
        return None

    def _find_terminal(self, conversation: LocalConversation) -> Terminal | None:
        with self._lock:
            executor = next((t.executor for t in conversation.agent.tools_map.values() if Terminal.is_behind(t)), None)
            if executor is not (self._terminal and self._terminal.executor):
                self._terminal = Terminal(executor) if executor else None
            return self._terminal


def _require_no_local_tools(conversation: LocalConversation) -> None:
    for tool in conversation.agent.tools_map.values():
        if type(tool).__module__.startswith("openhands.tools."):
            raise RewindError(
                f"The tool {tool.name} works on this machine, but a rewind restores the container. "
                "Leave it out: with `container`, the agent gets a shell there."
            )
