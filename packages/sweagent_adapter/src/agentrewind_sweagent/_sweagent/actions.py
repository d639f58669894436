"""Runs the actions of one step: ours here, and the others in SWE-agent's shell, with the run looking on."""

import json
import textwrap
from typing import Any

from swerex.exceptions import BashIncorrectSyntaxError, CommandTimeoutError

from agentrewind.adapter import Message, ToolCall
from agentrewind_sweagent import _typed
from agentrewind_sweagent._conversation import new_id, result, submitted
from agentrewind_sweagent._private_api import Wrapper, wrap_session_commands
from agentrewind_sweagent._rex import RexShell
from agentrewind_sweagent._sweagent.conversation import History


class Actions:
    def __init__(self, history: History, shell: RexShell) -> None:
        self.last: tuple[ToolCall, Message] | None = None
        """The call that gave a result, and the result."""
        self.ran: list[str] = []
        """The actions that reached the shell. SWE-agent asks the model again after some."""
        self._history, self._agent, self._shell = history, history.agent, shell
        self._exit_codes: list[int | None] = []

    def handle(self, stock: Wrapper, step: Any) -> Any:
        call, turn = self._call(step), self._history.turn
        if call.tool in self._history.commands:
            return self._answer(call, step)
        if self._agent.tools.should_block_action(step.action):
            return stock(step)
        self.ran.append(step.action.strip())
        self._exit_codes.clear()
        with turn.tool(call), turn.shells.using(self._shell), wrap_session_commands(self._shell.runtime, self._watch):
            try:
                step = stock(step)
            except BashIncorrectSyntaxError:
                self.ran.pop()
                raise
            except CommandTimeoutError:
                self._shell.is_busy = True
                raise
        self.last = call, result(call, step.observation, next(iter(self._exit_codes), None))
        self._history.state.tools = step.state
        return step

    def record(self, step: Any) -> None:
        history = self._history
        if self.last:
            (call, outcome), (said, observed) = self.last, history.entries[-2:]
            text = step.thought.strip() or ("Submitted." if step.done else "")
            history.record(said, Message(new_id(), "assistant", text, [] if step.done else [call]))
            history.record(observed, submitted() if step.done else outcome)
        history.claim_steps()

    async def _watch(self, run_in_session: Wrapper, action: Any) -> Any:
        """SWE-agent asks for the exit code, and drops it."""
        self._exit_codes.append(-1)
        observation = await run_in_session(action)
        self._exit_codes[-1] = observation.exit_code
        return observation

    def _answer(self, call: ToolCall, step: Any) -> Any:
        self.last = call, (answer := self._history.answer(call))
        # That processor drops a message whose lines start with numbers, taking it for a view of a file.
        drops = any(getattr(each, "type", None) == "closed_window" for each in self._agent.history_processors)
        step.observation, step.state = textwrap.indent(answer.text, " " * drops), self._history.state.tools
        return step

    def _call(self, step: Any) -> ToolCall:
        for each in step.tool_calls or ():
            name, arguments = each["function"]["name"], each["function"]["arguments"]
            if name != "bash":
                # SWE-agent's parser has refused whatever is not a JSON object.
                return ToolCall(new_id(), name, json.loads(arguments) if isinstance(arguments, str) else arguments)
        if (call := _typed.call(new_id(), step.action, self._history.commands)).tool in self._history.commands:
            return call
        return call._replace(arguments={"command": self._agent.tools.guard_multiline_input(step.action).strip()})
