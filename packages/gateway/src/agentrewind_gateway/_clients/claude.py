"""Claude Code, and the programs that run it through the Claude Agent SDK."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from agentrewind.adapter import Message, ToolCall
from agentrewind_gateway._clients.client import Client, Hints, Launch, Purpose, option_values

HINTS_VARIABLE = "CLAUDE_CODE_GATEWAY_HINT_HEADERS"
"""With it, each request says what it is for."""

_CLOUD = re.compile(r"CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY|MANTLE|ANTHROPIC_\w+)")
_CLASSES: dict[str, Purpose] = {"main": "step", "compaction": "compaction"}
_EDITORS = ("Edit", "MultiEdit", "NotebookEdit", "Write")
_SHELLS = ("Bash", "Monitor", "PowerShell")
_QUESTIONS = ("AskUserQuestion", "ExitPlanMode")
_HARMLESS = (
    *("Agent", "EnterPlanMode", "Glob", "Grep", "ListAgents", "Read", "Task", "TaskCreate", "TaskOutput", "TaskStop"),
    *("TaskUpdate", "TodoWrite", "ToolSearch", "WebFetch", "WebSearch"),
)
_REJECTED = "The user doesn't want to"
_SUMMARY = "This session is being continued from a previous conversation"
_TYPED_MEANWHILE = re.compile(
    r"The user sent a new message while you were working:\n(.*?)(</system-reminder>|\Z)", re.S
)


class Claude(Client):
    title = "Claude Code"
    program = "claude"
    session_header = "x-claude-code-session-id"
    state = (".claude/settings.local.json",)
    note = re.compile(
        r"\s*(<(system-reminder|task-notification|local-command-\w+|command-\w+)>|"
        rf"\[Request interrupted|\[Image: source|{_SUMMARY})"
    )
    rules = re.compile(r"^Contents of \S+\.md\b|^The following deferred tools are now available", re.MULTILINE)
    stopping_tools = ("TaskStop",)
    has_hooks = True
    summary = re.compile(_SUMMARY)
    planning = re.compile(r"^Plan mode (is|still) active|^Entered plan mode", re.MULTILINE)
    modes = (re.compile(rf"{planning.pattern}|^## Exited Plan Mode|^User has approved (your|exiting) plan", re.M),)

    def prepare(self, launch: Launch, address: str) -> None:
        self.require_redirected(launch, "anthropic")
        home = launch.variables.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        launch.protected.append(home)
        for source, variables in [("the environment", launch.variables), *_configured(launch.command, home)]:
            for name in (name for name in variables if _CLOUD.fullmatch(name)):
                if str(variables[name]).lower() not in ("", "0", "false"):
                    self.refuse(f"{source} sets {name}", "Only Anthropic's own API format can be wrapped.")
            if variables is not launch.variables and variables.get("ANTHROPIC_BASE_URL"):
                self.refuse(f"{source} sets ANTHROPIC_BASE_URL", "Take it out, and give it as --anthropic-upstream.")
        if {"-w", "--worktree"} & {word.partition("=")[0] for word in launch.command}:
            self.refuse("--worktree makes it work in another directory", "Make the worktree first, and wrap it there.")

    def hints(self, headers: Mapping[str, str], tools: Collection[str], last_text: str) -> Hints:
        subagent, kind = headers.get("x-claude-code-agent-id"), headers.get("x-claude-code-request-class")
        purpose = _CLASSES.get(kind, "aside") if kind else None
        # For the versions that send no class.
        if not kind and last_text.startswith("CRITICAL: Respond with TEXT ONLY"):
            purpose = "compaction"
        elif not kind and last_text.startswith("[SUGGESTION MODE"):
            purpose = "aside"
        if subagent:
            purpose = "subagent" if tools and purpose != "compaction" else "aside"
        is_read_only = all(name in (*_HARMLESS, *_QUESTIONS) for name in tools)
        return Hints(purpose, headers.get(self.session_header), subagent, is_read_only)

    def understood(self, message: Message) -> Message:
        message = super().understood(message)
        if message.role in ("note", "system") and (typed := _TYPED_MEANWHILE.findall(message.text)):
            return message._replace(role="user", text="\n".join(text.strip() for text, _ in typed))
        return message

    def writes_itself(self, call: ToolCall) -> Sequence[str] | None:
        if call.tool in _EDITORS:
            return [str(call.arguments.get("file_path") or call.arguments.get("notebook_path"))]
        if call.tool in _SHELLS:
            # It shows what `sed -i` would do, and then does that itself.
            words = re.findall(r"""[^\s'"]+""", str(call.arguments.get("command")))
            return words if "sed" in words else []
        return [] if call.tool in (*_HARMLESS, *_QUESTIONS) else None

    def wrote_nothing(self, call: ToolCall, result: Message) -> bool:
        return result.failed and (call.tool in _EDITORS or result.text.startswith(_REJECTED))

    def is_persons_answer(self, call: ToolCall, result: Message) -> bool:
        is_rejected = result.failed and result.text.startswith(_REJECTED)
        return is_rejected or call.tool in _QUESTIONS or bool(_TYPED_MEANWHILE.search(result.text))


def _configured(command: Sequence[str], home: str) -> Iterator[tuple[str, Mapping[str, object]]]:
    """The variables in its settings, which overrule the environment. It reports a broken file itself."""
    files = [f"{home}/settings.json", ".claude/settings.json", ".claude/settings.local.json"]
    for source in [*files, "/etc/claude-code/managed-settings.json", *option_values(command, "--settings")]:
        is_inline = source.lstrip().startswith("{")
        with suppress(OSError, ValueError, TypeError, LookupError):
            settings = json.loads(source if is_inline else Path(source).read_bytes())
            yield "--settings" if is_inline else source, dict(settings["env"])
