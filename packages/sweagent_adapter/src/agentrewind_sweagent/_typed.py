"""The two tools as commands that a model types. They are read here, and never reach a shell."""

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from agentrewind import RewindConfig
from agentrewind.adapter import ToolCall, tool_schemas

LIST, REWIND = "list_checkpoints", "rewind"
USAGE = {LIST: f"{LIST} [--before N]", REWIND: f"{REWIND} N 'lesson' [--keep PATH]..."}
UNREADABLE = "typed"
"""The only argument of a call that could not be read."""

# Models start many commands with a comment or a `cd`.
_COMMAND = re.compile(rf"\s*(?:#.*\n\s*)*(cd [^\s;&|]+ *(?:&&|;|\n)\s*)?({LIST}|{REWIND})(?![^\s(])((?s:.*))")
_DEFINITION = re.compile(r"\s*\(\s*\)\s*[{(]")
_BEFORE = re.compile(r"[\s(]*(?:(?:--)?before[\s=]*)?(\d+)?[\s);]*")
_HERE_DOCUMENT = re.compile(r"<<-?\s*\\?['\"]?(\w+).*?(\n\s*\1$|\Z)", re.DOTALL | re.MULTILINE)
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_BETWEEN = ";&|\n"
_QUOTED = re.compile(r"""\s*(\S+)\s+(['"])(.*?)\2((?:\s+--keep[ =]\S+)*)\s*""", re.DOTALL)


def call(id: str, command: object) -> ToolCall:
    """Any other command is a call to `bash`."""
    for_the_shell = ToolCall(id, "bash", {"command": command})
    if not isinstance(command, str):
        return for_the_shell
    if not (match := _COMMAND.fullmatch(command)) or _DEFINITION.match(match[3]):
        return ToolCall(id, REWIND, {UNREADABLE: command}) if _holds_a_rewind(command) else for_the_shell
    cd, tool, rest = match.groups()
    arguments = _listing(rest) if tool == LIST else _rewinding(rest)
    # After a `cd`, it is not clear what a path is relative to.
    if arguments is None or (cd and "keep" in arguments):
        arguments = {UNREADABLE: command.strip()}
    return ToolCall(id, tool, arguments)


def instructions(config: RewindConfig) -> str:
    """For a prompt that has no other place for tools."""
    commands = "\n\n".join(f"`{USAGE[each['name']]}`\n{each['description']}" for each in tool_schemas(config))
    return commands and (
        "## Going back\n\nThere are two special commands. Each must be the whole of the command that you send.\n\n"
        f"{commands}\nPut the lesson in quotes. `--keep` carries a file, a directory or a pattern back as it is now. "
        "Its path is relative to the top of your workspace."
    )


def _holds_a_rewind(script: str) -> bool:
    """As one of several commands, where a shell would run whatever its lesson has in backticks."""
    if not re.search(rf"{REWIND}\s+\d", script):
        return False
    lexer = shlex.shlex(_COMMENT.sub("", _HERE_DOCUMENT.sub("", script)), posix=True, punctuation_chars=_BETWEEN)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words = [";"]
    with suppress(ValueError):
        for word in lexer:
            if words[-1] == REWIND and words[-2] and not words[-2].strip(_BETWEEN) and word.isdecimal():
                return True
            words.append(word)
    return False


def _listing(rest: str) -> dict[str, Any] | None:
    match = _BEFORE.fullmatch(rest)
    return match and ({"before": match[1]} if match[1] else {})


def _rewinding(rest: str) -> dict[str, Any] | None:
    with suppress(ValueError):
        if arguments := _from_words(shlex.split(rest)):
            return arguments
    # A lesson often holds the kind of quote that is around it.
    if (match := _QUOTED.fullmatch(rest)) and "--keep" not in match[3]:
        with suppress(ValueError):
            return _from_words([match[1], match[3], *shlex.split(match[4])])
    return None


def _from_words(words: list[str]) -> dict[str, Any] | None:
    plain: list[str] = []
    keep: list[str] = []
    # A backslash at the end of a line leaves its newline behind.
    rest = (word.removeprefix("\n") for word in words if word != "\n")
    for word in rest:
        if word == "--keep" or word.startswith("--keep="):
            keep += _paths(word.removeprefix("--keep=") if "=" in word else next(rest, ""))
        else:
            plain.append(word)
    if not 1 <= len(plain) <= 2 or not all(keep):
        return None
    return dict(zip(("checkpoint", "lesson"), plain, strict=False)) | ({"keep": keep} if keep else {})


def _paths(word: str) -> list[str]:
    """SWE-agent's XML format gives a list as one word."""
    with suppress(ValueError):
        if isinstance(items := json.loads(word), list) and all(isinstance(item, str) for item in items):
            return items
    return [word]
