"""Stands in for the environment while the actions of one message run."""

from typing import Any

from minisweagent.exceptions import Submitted
from minisweagent.models.utils.content_string import get_content_string

from agentrewind.adapter import Message, ToolCall
from agentrewind_sweagent import _typed
from agentrewind_sweagent._session import Entry, Session, new_id, result

type Output = dict[str, Any]

_SHELL = "bash"


class Actions:
    def __init__(self, env: Any, session: Session, message: Entry, earlier: list[Entry]) -> None:
        self.submitted: Submitted | None = None
        """Held back until every call has its answer, as the checks may send the agent on."""
        self._env, self._session, self._message = env, session, message
        self._calls = [_call(action) for action in message.get("extra", {}).get("actions", ())]
        self._results: list[Message] = []
        self._earlier = earlier

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def execute(self, action: dict[str, Any], *args: Any, **kwargs: Any) -> Output:
        call = self._calls[len(self._results)]
        if self.submitted:
            output = _output("Not run, because it came after the submission.", -1)
        elif call.tool != _SHELL:
            text, failed = self._answer(call)
            self._results.append(Message(new_id(), "tool", text, answers=call.id, failed=failed))
            return _output(text, int(failed))
        else:
            try:
                output = self._run(call, action, *args, **kwargs)
            except Submitted as submitted:
                self.submitted = submitted
                # To the run, this is the agent's reply, and no action that it could be stuck on.
                self._results.append(Message(new_id(), "note", "Submitted."))
                return _output("Submitted.", 0)
        self._results.append(result(call, output["output"], output["returncode"]))
        return output

    def record(self, observations: list[Entry]) -> None:
        results = [*self._results, *(result(call, "Not run.", -1) for call in self._calls[len(self._results) :])]
        calls = [call for call, each in zip(self._calls, results, strict=True) if each.answers]
        text = get_content_string(self._message | {"tool_calls": None}) or ("" if calls else "Submitted.")
        self._session.record(self._message, Message(new_id(), "assistant", text, calls))
        for entry, each in zip(observations, results, strict=False):
            self._session.record(entry, each)

    def _run(self, call: ToolCall, action: dict[str, Any], *args: Any, **kwargs: Any) -> Output:
        recovery = self._session.recovery
        recovery.acting(call)
        if not isinstance(command := action["command"], str):
            return dict(self._env.execute(action, *args, **kwargs))
        marking = recovery.tracked("")
        output = self._env.execute(action | {"command": marking + command}, *args, **kwargs)
        # A timeout or a syntax error quotes the command, and the model should see it as it wrote it.
        return {key: value.replace(marking, "") if isinstance(value, str) else value for key, value in output.items()}

    def _answer(self, call: ToolCall) -> tuple[str, bool]:
        session, arguments = self._session, call.arguments
        by_person = self._message.get("role") == "user" and arguments.keys() <= {"checkpoint", "lesson"}
        if not (by_person and call.tool == _typed.REWIND and arguments["checkpoint"].isdecimal()):
            return session.answer(call, self._calls)
        context = session.context(self._earlier)
        refusal = session.recovery.rewind(int(arguments["checkpoint"]), arguments.get("lesson"), context)
        return refusal or f"Back at checkpoint {arguments['checkpoint']}.", bool(refusal)


def _call(action: dict[str, Any]) -> ToolCall:
    id = new_id()
    return _typed.parse(id, action["command"]) or ToolCall(id, _SHELL, {"command": action["command"]})


def _output(text: str, exit_code: int) -> Output:
    return {"output": text, "returncode": exit_code, "exception_info": ""}
