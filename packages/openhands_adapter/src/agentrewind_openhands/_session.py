"""What AgentRewind keeps for one conversation from one `run()` to the next."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from openhands.sdk import LocalConversation
from openhands.sdk.conversation.state import ConversationExecutionStatus
from openhands.sdk.event import ActionEvent, Event

from agentrewind import RewindError
from agentrewind.adapter import Turn
from agentrewind_openhands import _private, _tools
from agentrewind_openhands._driver import Driver
from agentrewind_openhands._harness import ConversationHarness
from agentrewind_openhands._settings import NAME, Settings
from agentrewind_openhands._terminal import RunTool, Terminal
from agentrewind_openhands._tool_state import UndoHistories
from agentrewind_openhands._transcript import Transcriber, call_of

current: ContextVar["Session | None"] = ContextVar("agentrewind_session", default=None)
"""The one that is running. A conversation that is made meanwhile is a subagent's or a hook's."""

_sessions: WeakKeyDictionary[LocalConversation, "Session"] = WeakKeyDictionary()


class Session:
    """It holds its conversation only during a turn, so that the conversation can be freed."""

    def __init__(self) -> None:
        self.parent: Session | None = None
        self.settings: Settings | None = None
        self.driver: Driver | None = None
        self.status_before: ConversationExecutionStatus | None = None
        """As `run()` found it. None outside one."""
        self.transcribe = Transcriber()
        self.worker = ThreadPoolExecutor(1, "agentrewind")
        """Not the loop's own pool, which a server can fill with requests that wait for the step to end."""
        self._undo = UndoHistories()
        self._terminal: Terminal | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, conversation: LocalConversation) -> "Session":
        return _sessions.get(conversation) or _sessions.setdefault(conversation, cls())

    def has_own_run(self, conversation: LocalConversation) -> bool:
        if self.settings is None and (spec := next((t for t in conversation.agent.tools if t.name == NAME), None)):
            self.settings = Settings.from_params(spec.params)
        return self.driver is not None or (self.settings is not None and not self._as_subagent(conversation))

    def open(self, conversation: LocalConversation) -> Driver:
        if self.driver is None:
            assert self.settings is not None
            _private.require_attributes(conversation)
            terminal = self._find_terminal(conversation)
            if self.settings.container is not None:
                _require_no_local_tools(conversation)
            harness = ConversationHarness(conversation, self.transcribe, self._undo)
            turn = self.settings.open(conversation.state, harness, inside=self._outer_turn())
            self.driver = Driver(turn, harness, self.status_before)
            if terminal and terminal.was_used:
                turn.shells.attach(terminal, _private.exported_secrets(conversation))
        return self.driver

    def close(self, status: ConversationExecutionStatus | None) -> None:
        try:
            if self.driver:
                self.driver.close(status)
        finally:
            self.driver = None

    def run_tool(self, conversation: LocalConversation, event: ActionEvent, run: RunTool) -> list[Event]:
        driver = self.driver
        if not (turn := driver.turn if driver else self._as_subagent(conversation)):
            return run(event)
        tool, call = conversation.agent.tools_map.get(event.tool_name), call_of(event)
        with turn.tool(call):
            if _tools.is_ours(tool):
                batch = [call_of(each) for each in driver.harness.pending()] if driver else []
                with _tools.interruptible(tool) as stop:
                    answer = turn.answer(call, batch, stop)
                return [_tools.result(event, answer, conversation.state.secret_registry.mask_secrets_in_output)]
            executor = tool and tool.executor
            if (terminal := self._find_terminal(conversation)) and terminal.executor is executor:
                return terminal.execute(turn, conversation, event, run)
            results = run(event)
            if driver:
                self._undo.record(executor, event, results)
            return results

    def _outer_turn(self) -> Turn | None:
        parent = self.parent
        while parent and not parent.driver:
            parent = parent.parent
        return parent.driver.turn if parent and parent.driver else None

    def _as_subagent(self, conversation: LocalConversation) -> Turn | None:
        outer = self._outer_turn()
        return outer and outer.for_subagent((self.settings or Settings()).workspace(conversation.state))

    def _find_terminal(self, conversation: LocalConversation) -> Terminal | None:
        with self._lock:
            executors = (tool.executor for tool in conversation.agent.tools_map.values())
            executor = next(filter(_private.is_terminal, executors), None)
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
