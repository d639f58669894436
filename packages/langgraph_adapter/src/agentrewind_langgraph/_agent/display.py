"""Shows an agent's steps as they happen."""

from collections.abc import Mapping
from textwrap import indent
from typing import Any

from langgraph.types import Overwrite

from agentrewind.adapter import Message, ToolCall, clip, printable
from agentrewind.plugins import Event, hookimpl
from agentrewind_langgraph import transcript
from agentrewind_langgraph._agent.job import Job

_LINES = 12


def say(text: str) -> None:
    print(printable(text), flush=True)


class Display:
    def __init__(self, job: Job) -> None:
        self.status = "stopped"
        self._job = job
        self._heading = ""

    @hookimpl
    def agentrewind_event(self, event: Event) -> None:
        data = event.data
        match event.kind:
            case "checkpoint":
                changed = f" (changed: {clip(', '.join(data['changed']), 100)})" if data["changed"] else ""
                # Held back, since the memory that it saved is shown only after it.
                self._heading = f"\n-- checkpoint {data['checkpoint']}{changed}"
            case "rewind":
                say(f"\n<< Rewound to checkpoint {data['checkpoint']}. What was there is checkpoint {data['saved']}.")
            case "check":
                say(f"check {'passed' if data['passed'] else 'FAILED'}: {clip(data['check'], 200)}")
            case "effect":
                say("(That reaches outside the workspace, where no rewind follows.)")
            case "end":
                self.status, self._heading = data["status"], ""

    def show(self, update: Mapping[str, Any]) -> None:
        for written in filter(None, update.values()):
            messages = written.get("messages", ())
            if isinstance(messages, Overwrite):
                messages = [each for each in transcript(messages.value[-1:]) if each.role == "note"]
            else:
                messages = transcript(messages)
            for message in messages:
                self._show_message(message)
            if written.get("rewind_status"):
                self._show_end()
        if self._heading:
            say(self._heading)
            self._heading = ""

    def _show_message(self, message: Message) -> None:
        if message.role == "tool":
            say(indent(_shortened(message.text), "  "))
        elif message.text.strip():
            say(indent(message.text.strip(), "| ", lambda _: True) if message.role == "note" else message.text.strip())
        for call in message.calls:
            say(_described(call))

    def _show_end(self) -> None:
        ending = {"finished": "has finished", "passed": "has passed its checks", "failed": "has failed"}
        advice = "" if self.status in ("finished", "passed") else f" To go on: {self._job.resume_command}"
        say(f"\nThe run {self._job.name} {ending.get(self.status, 'was stopped')}.{advice}")


def _described(call: ToolCall) -> str:
    if call.tool == "shell":
        return f"$ {_shortened(str(call.arguments.get('command', '')))}"
    return f"> {call.tool}({', '.join(f'{key}={value!r}' for key, value in call.arguments.items())})"


def _shortened(text: str) -> str:
    lines = [line if len(line) <= 200 else f"{line[:200]}..." for line in text.rstrip().splitlines()]
    if len(lines) > _LINES + 1:
        lines[_LINES // 2 : -_LINES // 2] = [f"[{len(lines) - _LINES} more lines]"]
    return "\n".join(lines)
