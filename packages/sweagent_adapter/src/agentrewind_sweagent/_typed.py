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

# Models start many commands with a comment or a `cd`, and neither matters to these.
_COMMAND = re.compile(rf"\s*(?:#.*\n\s*)*(?:cd [^\s;&|]+ *&&\s*)?({LIST}|{REWIND})(?![^\s(])((?s:.*))")
_DEFINITION = re.compile(r"\s*\(\s*\)\s*[{(]")
_BEFORE = re.compile(r"[\s(]*(?:(?:--)?before[\s=]*)?(\d+)?[\s);]*")
_QUOTED = re.compile(r"""\s*(\S+)\s+(['"])(.*?)\2((?:\s+--keep[ =]\S+)*)\s*""", re.DOTALL)


def parse(id: str, command: object) -> ToolCall | None:
    """None for any other command."""
    if not isinstance(command, str) or not (match := _COMMAND.fullmatch(command)) or _DEFINITION.match(match[2]):
        return None
    tool, rest = match.groups()
    arguments = _listing(rest) if tool == LIST else _rewinding(rest)
    return ToolCall(id, tool, {UNREADABLE: rest.strip()} if arguments is None else arguments)


def instructions(config: RewindConfig) -> str:
    """For a prompt that has no other place for tools."""
    commands = "\n\n".join(f"`{USAGE[each['name']]}`\n{each['description']}" for each in tool_schemas(config))
    return (
        "## Going back\n\nThere are two special commands. Each must be the whole of the command that you send.\n\n"
        f"{commands}\nPut the lesson in quotes. `--keep` carries a file, a directory or a pattern back as it is now."
    )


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
