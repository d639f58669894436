"""AgentRewind's tools as commands that a model types. They are read here, and never reach a shell.

A tool's required arguments are the command's words, in order, and the others are its options.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from agentrewind.adapter import ToolCall

LIST, REWIND = "list_checkpoints", "rewind"
UNREADABLE = "typed"
"""The only argument of a call that could not be read."""

_PROSE = ("lesson", "reason")
"""The arguments that are only read by someone. Any other text names a path or is run."""
# Models start many commands with a comment or a `cd`.
_COMMAND = re.compile(r"\s*(?:#.*\n\s*)*(cd [^\s;&|]+ *(?:&&|;|\n)\s*)?(\w+)(?![^\s(])((?s:.*))")
_DEFINITION = re.compile(r"\s*\(\s*\)\s*[{(]")
_BEFORE = re.compile(r"[\s(]*(?:(?:--)?before[\s=]*)?(\d+)?[\s);]*")
_HERE_DOCUMENT = re.compile(r"<<-?\s*\\?['\"]?(\w+).*?(\n\s*\1$|\Z)", re.DOTALL | re.MULTILINE)
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_BETWEEN = ";&|\n"
_OPTION = re.compile(r"-h|--[\w-]+")
_ESCAPED_OR_QUOTED = re.compile(r"""\\.|'[^']*'|("(?:\\.|[^"\\])*")""", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:([$`])|\n)|(\\.)")
_QUOTED = re.compile(r"""([^'"]*\s)(['"])(.*?)\2((?:\s+--\w+[ =]\S+)*)\s*""", re.DOTALL)


class Command:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.name: str = schema["name"]
        self._description, self._parameters = schema["description"], schema["parameters"]["properties"]
        self._required: list[str] = schema["parameters"].get("required", [])
        self._types = {name: each.get("anyOf", [each])[0]["type"] for name, each in self._parameters.items()}
        self._options = {f"--{name.replace('_', '-')}": name for name in self._types if name not in self._required}

    @property
    def usage(self) -> str:
        return " ".join([self.name, *map(self._shown, self._parameters)])

    @property
    def help(self) -> str:
        arguments = (f"  {self._shown(name)}: {each['description']}" for name, each in self._parameters.items())
        return "\n".join([f"`{self.usage}`", self._description, *arguments])

    def read(self, rest: str, *, after_cd: bool) -> dict[str, Any] | None:
        """The arguments in what follows the command's name."""
        if self.name == LIST:
            match = _BEFORE.fullmatch(rest)
            return match and ({"before": match[1]} if match[1] else {})
        arguments = self._from_text(rest)
        # After a `cd`, it is not clear what a path is relative to.
        if after_cd and any(self._types[name] != "integer" and name not in _PROSE for name in arguments or ()):
            return None
        return arguments

    def can_start_with(self, word: str) -> bool:
        if not self._required:
            return False
        return word.isdecimal() if self._types[self._required[0]] == "integer" else word[:1] not in f"(={_BETWEEN}"

    def _shown(self, name: str) -> str:
        kind = self._types[name]
        if name in self._required:
            return "N" if kind == "integer" else f"'{name}'"
        return f"[--{name.replace('_', '-')} {'N' if kind == 'integer' else 'PATH'}]{'...' * (kind == 'array')}"

    def _from_text(self, rest: str) -> dict[str, Any] | None:
        with suppress(ValueError):
            if arguments := self._from_words(_words(rest.rstrip().removesuffix(";"), ";&|<>", " \t\r\n")):
                return arguments
        # Prose often holds the kind of quote that is around it.
        match = _QUOTED.fullmatch(rest) if self._required[-1] in _PROSE else None
        if match and not any(option in match[3] for option in self._options):
            with suppress(ValueError):
                return self._from_words([*match[1].split(), match[3], *shlex.split(match[4])])
        return None

    def _from_words(self, words: Iterable[str]) -> dict[str, Any] | None:
        plain: list[str] = []
        options: dict[str, Any] = {}
        # A backslash at the end of a line leaves its newline behind.
        rest = (word.removeprefix("\n") for word in words if word != "\n")
        for word in rest:
            option, is_joined, value = word.partition("=")
            if not (name := self._options.get(option.replace("_", "-"))):
                if _OPTION.fullmatch(word):
                    return None
                plain.append(word)
            elif not (value := value if is_joined else next(rest, "")):
                return None
            elif self._types[name] == "array":
                options.setdefault(name, []).extend(_paths(value))
            else:
                options[name] = value
        if not 1 <= len(plain) <= len(self._required):
            return None
        return dict(zip(self._required, plain, strict=False)) | options


def commands_for(schemas: Iterable[Mapping[str, Any]]) -> dict[str, Command]:
    return {each["name"]: Command(each) for each in schemas}


def call(id: str, command: object, ours: Mapping[str, Command]) -> ToolCall:
    """Any command but `ours` is a call to `bash`."""
    for_the_shell = ToolCall(id, "bash", {"command": command})
    if not isinstance(command, str):
        return for_the_shell
    if not (match := _COMMAND.fullmatch(command)) or match[2] not in ours or _DEFINITION.match(match[3]):
        return ToolCall(id, tool, {UNREADABLE: command}) if (tool := _among_others(command, ours)) else for_the_shell
    cd, tool, rest = match.groups()
    arguments = ours[tool].read(rest, after_cd=bool(cd))
    return ToolCall(id, tool, {UNREADABLE: command.strip()} if arguments is None else arguments)


def instructions(commands: Iterable[Command]) -> str:
    """For a prompt that has no other place for tools."""
    described = "\n\n".join(each.help for each in commands)
    return described and (
        "## Going back\n\nThese commands are special. Each must be the whole of the command that you send. "
        f"Put text in quotes.\n\n{described}"
    )


def _among_others(script: str, ours: Mapping[str, Command]) -> str | None:
    """One of ours among several commands, where a shell would run whatever its text has in backticks."""
    if not any(name in script for name in ours):
        return None
    before, name = ";", ";"
    with suppress(ValueError):
        for word in _words(_COMMENT.sub("", _HERE_DOCUMENT.sub("", script)), _BETWEEN, " \t"):
            if before and not before.strip(_BETWEEN) and name in ours and ours[name].can_start_with(word):
                return name
            before, name = name, word
    return None


def _words(text: str, operators: str, whitespace: str) -> Iterator[str]:
    # Between double quotes, bash takes the backslash off a `$`, a backtick and a newline too, and shlex does not.
    text = _ESCAPED_OR_QUOTED.sub(lambda match: _ESCAPE.sub(r"\1\2", match[1]) if match[1] else match[0], text)
    lexer = shlex.shlex(text, posix=True, punctuation_chars=operators)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = whitespace, True, ""
    return lexer


def _paths(word: str) -> list[str]:
    """SWE-agent's XML format gives a list as one word."""
    with suppress(ValueError):
        if isinstance(items := json.loads(word), list) and all(isinstance(item, str) for item in items):
            return items
    return [word]
