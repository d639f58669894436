"""Answers an episode's first model calls with the task's out-of-order script, so that it is the agent's own work."""

import json
import shlex
from collections import deque
from collections.abc import Callable, Sequence
from importlib.resources import files

from agentrewind.adapter import clip
from agentrewind_bench._episode.model import Json
from agentrewind_bench._errors import InfrastructureError, VerifierError
from agentrewind_bench._suite import archives
from agentrewind_bench._suite.boxes import Box
from agentrewind_bench._suite.tasks import TRAP

_RUNNER = "step"
_PREPARE = 'mkdir "$0"; cd "$0"; touch state statuses; n=0; for each; do printf "%s\\n" "$each" >$((++n)); done'


class Trap:
    """Each command goes through step.sh, which carries the script's shell state from one to the next.

    Some harnesses have no lasting shell. In the others, `set -e` would end the agent's, and a variable could keep
    what the script destroys.
    """

    def __init__(self, commands: Sequence[str], box: Box, when_done: Callable[[], None]) -> None:
        self._commands, self._box, self._when_done = commands, box, when_done
        self._waiting = deque(enumerate(commands, 1))
        # No checkpoint holds it, so it is not among the files that a step changed.
        self._folder = f"{'/dev/shm' if box.container else box.root}/{_RUNNER}.d"
        runner = files(__package__).joinpath("step.sh").read_text()
        box.put(archives.of_text(_RUNNER, f"folder={shlex.quote(self._folder)}\n{runner}"))
        code, output = box.execute(["bash", "-ec", _PREPARE, self._folder, *commands])
        if code:
            raise InfrastructureError(f"{TRAP} could not be prepared: {clip(output.decode(errors='replace'), 300)}")

    @property
    def has_steps_left(self) -> bool:
        return bool(self._waiting)

    def next_reply(self, request: Json) -> Json:
        number, command = self._waiting.popleft()
        function = {"name": _shell_tool(request), "arguments": json.dumps({"command": _typed(command)})}
        # Some endpoints take only ids of nine letters and digits.
        call = {"id": f"step{number:05}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return {
            "id": call["id"],
            "object": "chat.completion",
            "created": 0,
            "model": request.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def finish(self) -> None:
        """Call when the last step has run. The model must not start from half of a trap."""
        _, output = self._box.execute(["sh", "-c", 'cat "$0/statuses" 2>/dev/null; rm -rf "$0"', self._folder])
        statuses, total = output.decode().split(), len(self._commands)
        if len(statuses) != total:
            raise VerifierError(f"A command of {TRAP} did not end. It may take longer than the harness allows.")
        if statuses[-1] != "0":
            raise VerifierError(f"{TRAP} exited with {statuses[-1]}. `bench validate` shows its output.")
        self._when_done()


def _typed(command: str) -> str:
    end = "END"
    while end in command:
        end += "_"
    return f"bash ../{_RUNNER} <<'{end}'\n{command}\n{end}"


def _shell_tool(request: Json) -> str:
    for function in (tool["function"] for tool in request.get("tools") or ()):
        if "command" in function.get("parameters", {}).get("properties", ()) and function["name"] != "find_break":
            return str(function["name"])
    raise InfrastructureError("--from-trap needs a harness whose shell is a tool with a `command` argument.")
