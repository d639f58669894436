"""Runs each action: ours here, and the others in SWE-agent's shell, with the run looking on."""

import json
import textwrap
from collections.abc import Callable
from typing import Any

from swerex.exceptions import BashIncorrectSyntaxError, CommandTimeoutError

from agentrewind import RewindError
from agentrewind.adapter import Message, ToolCall
from agentrewind_sweagent import _typed
from agentrewind_sweagent._rex import RexShell
from agentrewind_sweagent._session import Session, log, new_id, result


class Actions:
    def __init__(self, agent: Any, runtime: Any, session: Session, shell: RexShell) -> None:
        self.last: tuple[ToolCall, Message] | None = None
        """The call of this step that gave a result, and the result."""
        self.ran: list[str] = []
        """The actions of this step that reached the shell."""
        self._agent, self._session, self._shell = agent, session, shell
        self._exit_codes: list[int | None] = []
        # Not hooks, after which SWE-agent would look for its markers in our answers, and find those in a lesson.
        self._stock: Callable[[Any], Any] = agent.handle_action
        agent.handle_action = self._handle
        run_in_session = runtime.run_in_session

        async def watched(action: Any) -> Any:
            """SWE-agent asks for the exit code, and drops it."""
            self._exit_codes.append(-1)
            observation = await run_in_session(action)
            self._exit_codes[-1] = observation.exit_code
            return observation

        runtime.run_in_session = watched

    def next_step(self) -> None:
        self.last, self.ran = None, []

    def _handle(self, step: Any) -> Any:
        call = self._call(step)
        if call.tool in _typed.USAGE:
            return self._answer(call, step)
        if self._agent.tools.should_block_action(step.action):
            return self._stock(step)
        recovery = self._session.recovery
        self.ran.append(step.action.strip())
        recovery.acting(call)
        try:
            recovery.before_shell(self._shell)
        except RewindError as error:
            log.warning("AgentRewind: %s", error)
        self._exit_codes.clear()
        try:
            step = self._stock(step)
            self.last = call, result(call, step.observation, next(iter(self._exit_codes), None))
        except BashIncorrectSyntaxError:
            self.ran.pop()
            raise
        except CommandTimeoutError:
            self._shell.is_busy = True
            raise
        finally:
            recovery.after_shell()
        self._session.state["tools"] = step.state
        return step

    def _answer(self, call: ToolCall, step: Any) -> Any:
        text, failed = self._session.answer(call)
        self.last = call, Message(new_id(), "tool", text, answers=call.id, failed=failed)
        # That processor drops a message whose lines start with numbers, taking it for a view of a file.
        drops = any(getattr(each, "type", None) == "closed_window" for each in self._agent.history_processors)
        step.observation = textwrap.indent(text, " ") if drops else text
        step.state = self._session.state["tools"]
        return step

    def _call(self, step: Any) -> ToolCall:
        id = new_id()
        for each in step.tool_calls or ():
            name, arguments = each["function"]["name"], each["function"]["arguments"]
            if name != "bash":
                # SWE-agent's parser has refused whatever is not a JSON object.
                return ToolCall(id, name, json.loads(arguments) if isinstance(arguments, str) else arguments)
        if typed := _typed.parse(id, step.action):
            return typed
        return ToolCall(id, "bash", {"command": self._agent.tools.guard_multiline_input(step.action).strip()})
