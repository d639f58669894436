"""Recognises tool calls that reach outside the environment, where no rewind follows."""

import re
import shlex
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from agentrewind._hooks import hookimpl
from agentrewind._plugins import manager
from agentrewind._store.records import EffectRecord
from agentrewind._text import clip
from agentrewind._turn import steps
from agentrewind._turn.context import ToolCall

if TYPE_CHECKING:
    from agentrewind._run.live import LiveRun

_COMMAND_KEYS = ("command", "commands", "cmd", "script")
_WRITING = r"(?i:POST|PUT|PATCH|DELETE)"
_WRAPPERS = re.compile(
    r"((\w+=\S*|sudo|env|time|nohup|exec|command|timeout|xargs|uvx|npx|(uv|poetry|pipx) run|python[\d.]* -m|"
    r"if|then|else|do|while|until|!|\{|-\S+|\d+[smh]?) )*(\S*/)?"
)
_DEFAULTS = {
    "git push": r"git( -[Cc] \S+| --\S+)* push\b(?!.* -n\b)",
    "publish": r"(twine upload|gem push|docker push|gh release create|mvn .*\bdeploy|"
    r"(npm|pnpm|yarn|yarn npm|bun|cargo|uv|poetry|pdm|hatch|flit) publish)\b",
    "http": rf"curl\b(?!.* (-G|--get|-X ?GET)\b).* (-[a-zA-Z]*X ?{_WRITING}|--request[ =]{_WRITING}|"
    r"-[fiksSLv]*[dFT]|--data|--json|--form|--upload-file)|"
    rf"wget .*--(post-data|post-file|method[ =]{_WRITING})|(https?|xh) (-\S+ )*{_WRITING} |"
    rf"gh (api .*(-X ?|--method[ =]){_WRITING}|(pr|issue) (create|merge|close|comment|edit)\b)",
}


@hookimpl(trylast=True)
def agentrewind_effect(tool: str, arguments: Mapping[str, Any]) -> str | None:
    if "url" in arguments and re.fullmatch(_WRITING, str(arguments.get("method", tool.rpartition("_")[2]))):
        return "http"
    for command in (simple for script in _scripts(arguments) for simple in _simple_commands(script)):
        if "--dry-run" not in command and "--help" not in command:
            for name, pattern in _DEFAULTS.items():
                if re.match(pattern, command):
                    return name
    return None


def draft(run: "LiveRun", call: ToolCall) -> EffectRecord | None:
    """The user's rules come first, so that one of them can make a default effect a barrier."""
    rules = [
        rule
        for rule in run.config.effects
        if fnmatchcase(call.tool, rule.tool or "*")
        and (not rule.command or any(re.search(rule.command, script) for script in _scripts(call.arguments)))
    ]
    name = manager().hook.agentrewind_effect(tool=call.tool, arguments=call.arguments)
    barrier = any(rule.barrier for rule in rules)
    for rule in rules[:1]:
        name = rule.id or name or rule.command or rule.tool
    if not name:
        return None
    history = run.history
    return EffectRecord(
        id=len(history.effects),
        after=history.head,
        before=len(history.checkpoints),
        name=name,
        tool=call.tool,
        arguments=run.put_context(dict(call.arguments)) or b"",
        summary=f"{clip(call.tool, 60)}({steps.describe(call.arguments, 200)})",
        barrier=barrier,
    )


def _scripts(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Only arguments that get run: a file that merely mentions `git push` is no effect."""
    for value in filter(None, map(arguments.get, _COMMAND_KEYS)):
        if isinstance(value, list):
            yield " ".join(map(str, value))
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def _simple_commands(script: str, depth: int = 0) -> Iterator[str]:
    heredoc_end = None
    for line in script.replace("\\\n", " ").splitlines():
        if heredoc_end:
            heredoc_end = None if line.strip() == heredoc_end else heredoc_end
            continue
        # The body of a here-document is data, unless a shell reads it.
        if (heredoc := re.search(r"(?<!<)<<-?\s*['\"]?([A-Za-z_]\w*)", line)) and not re.search(r"sh\b", line):
            heredoc_end = heredoc[1]
        for words in _split(line[:20_000]):
            command = " ".join(words)[:2_000]
            command = command[prefix.end() :] if (prefix := _WRAPPERS.match(command)) else command
            yield command
            if depth < 2 and re.match(r"(ba|z|da)?sh -\w*c |eval ", command):
                yield from _simple_commands(words[-1], depth + 1)


def _split(line: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()`")
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    try:
        for word in lexer:
            if word and not word.strip(";&|()`"):
                yield words
                words = []
            else:
                words.append(word)
    except ValueError:
        pass  # A quote that closes on a later line: what came before it still counts.
    yield words
