"""OpenAI's Codex CLI."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentrewind.adapter import Message, ToolCall
from agentrewind_gateway._clients.client import (
    TOKEN_HEADER,
    TOKEN_VARIABLE,
    Client,
    Hints,
    Launch,
    Purpose,
    option_values,
)

_PROVIDER = "agentrewind"
_SANDBOXES = ("read-only", "workspace-write", "danger-full-access")
_MOUNT_POINTS = (".agents", ".aws", ".codex", ".git")
_KNOWN_TOOL = re.compile(
    r"exec_command|write_stdin|shell(_command)?|local_shell_call|apply_patch|view_image|update_plan|wait|"
    r"request_user_input\w*|(get|create|update)_goal|(multi_agent_v1|collaboration|clock)[._]\w+"
)
_PATCHED = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)(?=\\n|\r?\n|$)")
_TOOL_IN_CODE = re.compile(r"\btools\b(?:\.(\w+))?")
_COMMAND_IN_CODE = re.compile(r"""\bcmd["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\])*)\1""")
_FRAME = re.compile(
    r"((Chunk ID|Wall time|Original token count|Script completed|Process exited with code 0).*\n)+(Output:\n+)?"
)
_VARYING = re.compile(r"^(Wall time|Original token count).*\n", re.MULTILINE)
_SUMMARY = "Another language model started to solve this problem"


class Codex(Client):
    title = "Codex"
    program = "codex"
    session_header = "thread-id"
    helpers = ("codex-code-mode", "codex-exec-serv")
    state = ()
    note = re.compile(rf"\s*(<(environment_context|subagent_notification|turn_aborted|skill)>|# AGENTS\.md|{_SUMMARY})")
    stopping_tools = ("collaboration.interrupt_agent", "multi_agent_v1.close_agent")
    has_hooks = True
    summary = re.compile(_SUMMARY)
    planning = re.compile(r"<collaboration_mode>\s*# Plan Mode")
    modes = tuple(
        map(re.compile, (r"<collaboration_mode>(?!\.)", "<permissions instructions>", "<environment_context>"))
    )

    def prepare(self, launch: Launch, address: str) -> None:
        self.require_redirected(launch, "openai")
        home = Path(launch.variables.get("CODEX_HOME") or os.path.expanduser("~/.codex"))
        launch.protected.append(str(home))
        launch.mount_points = _MOUNT_POINTS if launch.directory else ()
        self._require_plain_command(launch)
        for path, settings in () if "openai" in launch.named else _configured(launch.command, home):
            if settings.get("model_provider", "openai") != "openai" or settings.get("openai_base_url"):
                self.refuse(
                    f"{path} gives it another provider",
                    "Give that provider's URL as --upstream, and its key in CODEX_API_KEY.",
                )
        fields = [
            'name="AgentRewind"',
            f'base_url="{address}/openai/v1"',
            'wire_api="responses"',
            # Anyone on this machine can read a command line.
            f'env_http_headers={{"{TOKEN_HEADER}"="{TOKEN_VARIABLE}"}}',
            *self._key_fields(launch, home),
        ]
        provider = f"model_providers.{_PROVIDER}={{{','.join(fields)}}}"
        launch.command[1:1] = ["-c", f'model_provider="{_PROVIDER}"', "-c", provider]

    def hints(self, headers: Mapping[str, str], tools: Collection[str], last_text: str) -> Hints:
        about: Mapping[str, Any] = {}
        with suppress(ValueError, TypeError):
            about = dict(json.loads(headers.get("x-codex-turn-metadata", "{}")))
        thread, kind, sandbox = headers.get(self.session_header), about.get("request_kind"), about.get("sandbox_mode")
        purpose: Purpose | None = None
        if is_subagent := "x-openai-subagent" in headers:
            purpose = "subagent" if tools else "aside"
        elif kind:
            is_step = kind == "turn" and tools and about.get("thread_source") in (None, "user")
            purpose = "step" if is_step else "compaction" if kind == "compaction" else "aside"
        subagent = f"{thread} {about.get('agent_name', '')}"
        return Hints(purpose, thread, subagent if is_subagent else None, sandbox == "read-only", sandbox)

    def understood(self, message: Message) -> Message:
        if message.role == "tool":
            return message._replace(text=_plain(message.text))
        return super().understood(message._replace(calls=tuple(map(_with_commands, message.calls))))

    def writes_itself(self, call: ToolCall) -> Sequence[str] | None:
        text = "\n".join(map(str, call.arguments.values()))
        tools = _TOOL_IN_CODE.findall(call.arguments.get("input", "")) if call.tool == "exec" else [call.tool]
        paths = _PATCHED.findall(text)
        is_computed = "apply_patch" in tools and (not paths or any(re.search(r"""[$"'`]""", each) for each in paths))
        return None if is_computed or not all(map(_KNOWN_TOOL.fullmatch, tools)) else paths

    def wrote_nothing(self, call: ToolCall, result: Message) -> bool:
        return "patch rejected by user" in result.text[:500] and str(call.arguments).count("*** Begin Patch") == 1

    def goes_on(self, result: Message) -> bool:
        return result.text.startswith("Script running")

    def is_persons_answer(self, call: ToolCall, result: Message) -> bool:
        return call.tool == "request_user_input" or bool(re.search(r"rejected by user(?! approval)", result.text[:500]))

    def sandbox_command(self, launch: Launch, program: str | None, hints: Hints) -> list[str]:
        is_started = os.path.basename(launch.command[0]) == self.program
        program = shutil.which(launch.command[0]) if is_started else program
        given = launch.command if is_started else []
        settings = option_values(given, "-c", "--config")
        settings += [f'sandbox_mode="{hints.sandbox}"'] * (hints.sandbox in _SANDBOXES)
        flags = [word for each in settings for word in ("-c", each)]
        flags += [word for each in option_values(given, "-p", "--profile") for word in ("-p", each)]
        return [os.path.abspath(program) if program else self.program, "sandbox", *flags, "--"]

    def _require_plain_command(self, launch: Launch) -> None:
        names = {word.partition("=")[0] for word in launch.command}
        names |= {each.partition("=")[0].strip() for each in option_values(launch.command, "-c", "--config")}
        for name in names & {"--oss", "--local-provider", "--remote", "model_provider", "openai_base_url"}:
            self.refuse(f"{name} sends its requests elsewhere", "Leave that out, and give the URL as --upstream.")
        if "--worktree" in names:
            self.refuse("--worktree makes it work in another directory", "Make the worktree first, and wrap it there.")
        for directory in option_values(launch.command, "-C", "--cd"):
            if launch.directory and not Path(directory).resolve().is_relative_to(launch.directory):
                self.refuse("--cd takes it out of the workspace", "Give that directory as --workspace too.")

    def _key_fields(self, launch: Launch, home: Path) -> list[str]:
        """The key that it would have used anyway. A subscription must not turn into a bill unasked."""
        if launch.variables.get("CODEX_API_KEY"):
            return ['env_key="CODEX_API_KEY"']
        login: Mapping[str, Any] = {}
        with suppress(OSError, ValueError, TypeError):
            login = dict(json.loads((home / "auth.json").read_bytes()))
        # What it has saved is OpenAI's, and goes to no upstream that the user has merely named.
        if "openai" not in launch.named and login.get("tokens") and login.get("auth_mode") != "apikey":
            self.refuse("it is signed in with ChatGPT", "To use an API key for this command, set CODEX_API_KEY.")
        if "openai" not in launch.named and (login or not launch.variables.get("OPENAI_API_KEY")):
            return ["requires_openai_auth=true"]
        return ['env_key="OPENAI_API_KEY"'] * bool(launch.variables.get("OPENAI_API_KEY"))


def _configured(command: Sequence[str], home: Path) -> Iterator[tuple[Path, Mapping[str, Any]]]:
    """It reports a broken file itself."""
    for name in ["config.toml", *(f"{each}.config.toml" for each in option_values(command, "-p", "--profile"))]:
        with suppress(OSError, ValueError):
            yield home / name, tomllib.loads((home / name).read_text(encoding="utf-8-sig"))


def _with_commands(call: ToolCall) -> ToolCall:
    """The newer models run commands from JavaScript. A `git push` in there is an effect all the same."""
    code = call.arguments.get("input") if call.tool == "exec" else None
    found = [text for _, text in _COMMAND_IN_CODE.findall(code)] if isinstance(code, str) else []
    commands = [re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), each) for each in found]
    if len(commands) == 1 and _TOOL_IN_CODE.findall(str(code)) == ["exec_command"]:
        return call._replace(arguments={"cmd": commands[0]})
    return call._replace(arguments={"commands": commands, **call.arguments}) if commands else call


def _plain(result: str) -> str:
    """Without times and ids. With them no two results would be alike, and no loop would be noticed."""
    text = _VARYING.sub("", result[frame.end() :], 2) if (frame := _FRAME.match(result)) else result
    with suppress(ValueError, LookupError, TypeError):
        if frame and (ran := json.loads(text))["exit_code"] is not None:
            return str(ran["output"] + (f"Exit code {ran['exit_code']}." if ran["exit_code"] else ""))
    return text
