"""Lists the commands that a bash script runs, without running it."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
_MOST_CPU_SECONDS = 0.5
"""For each stage of the reading. Some nonsense takes the parser quadratic time."""
_CHUNK = 256

SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
# Programs that run the rest of their arguments, each with those of its options that take a value.
_WRAPPERS = {
    "sudo": "-u -g -C -D -p --user --group --chdir",
    "env": "-u -C --unset --chdir",
    "timeout": "-k -s --kill-after --signal",
    "xargs": "-a -d -E -I -L -n -P -s",
    "time": "-f -o",
    "exec": "-a",
    "npx": "-p --package",
    **dict.fromkeys(("uvx", "uv run"), "-p --python --from --with --project --directory --group --extra"),
    **dict.fromkeys(("command", "nice", "nohup", "setsid", "stdbuf", "poetry run", "pipx run", "python -m"), ""),
}
_BEFORE_THE_PROGRAM = re.compile(r"-|\w+=|[\d.]+[smhd]?$")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|[^\s;&|<>()'"`])++)""")
_REST_OF_LINE = re.compile(r"""(?:\\.|'[^']*'|"(?:\\.|[^"\\])*+"|[ \t]#[^\n]*|[^\n])*+""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\\.|`([^`]*)`|\$\(((?:[^()]|\([^()]*\))*+)\)", re.DOTALL)
# `||` and the bars in a `case` pattern are matched only to be passed over.
_PIPE = re.compile(r"""(\|\||(?:\|[\s\\]*+(?:[^\s()|;&'"]|'[^']*'|"[^"]*")++ *){1,50}+\))|\|""")
_QUOTED = re.compile(r"""\\(.)|'([^']*)'|"((?:\\.|[^"\\])*+)"|\$'((?:\\.|[^'\\])*+)'""", re.DOTALL)


@dataclass
class _Command:
    words: list[str]
    input: str
    """What it reads, where the script spells that out."""


def commands(script: str) -> Iterator[list[str]]:
    """The words of each, without quotes, wrappers such as `sudo`, or the program's directory.

    Every branch and function counts, as does whatever can be made out around a syntax error.
    A script that takes too long is read in part.
    """
    has_time = _timer()
    # No name that matters is outside ASCII, and the parser's C code is not safe with every character.
    waiting = deque([script.encode("ascii", "replace").decode().replace("\0", "")])
    while waiting and has_time():
        parsed = _Script(waiting.popleft())
        waiting += parsed.substitutions
        for command in parsed.commands():
            if words := _unwrapped(command.words):
                yield words
                waiting += _scripts_run_by(words, command.input)


class _Script:
    def __init__(self, text: str) -> None:
        self._documents: dict[str, str] = {}
        self.substitutions: list[str] = []
        """The scripts that run when its here-documents are expanded."""
        # The grammar would join a line that starts with a backslash to the one before.
        self._text = self._without_documents(text).replace("\n\\", "\n \\")

    def commands(self) -> Iterator[_Command]:
        stack: list[tuple[Node, list[Node]]] = [(_parse(self._text), [])]
        output, has_time = "", _timer()
        while stack and has_time():
            node, redirects = stack.pop()
            children = node.named_children
            if node.type == "command":
                command = self._command([*children, *redirects])
                if self._text[max(node.start_byte - 80, 0) : node.start_byte].rstrip(" \t\n\\").endswith("|"):
                    command.input = command.input or output
                output = _output_of(command)
                yield command
            # The grammar hangs a command's redirections on the whole list that it ends.
            heirs = {children[-1].id: redirects} if node.type in ("list", "negated_command") else {}
            if node.type == "redirected_statement":
                heirs = {children[0].id: children[1:]}
            stack += [(child, heirs.get(child.id, [])) for child in reversed(children)]

    def _command(self, parts: list[Node]) -> _Command:
        command, end = _Command([], ""), 0
        for part in parts:
            if part.type == "file_redirect":
                # The grammar takes the arguments that follow a redirection for more of its targets.
                target, *arguments = [*map(self._value, part.children_by_field_name("destination"))] or [""]
                command.words += arguments
                if self._text.startswith("<<<", part.start_byte):
                    command.input = self._documents.get(target, target)
            elif command.words and self._text[end : part.start_byte] == "\\\n":
                command.words[-1] += self._value(part)
            else:
                command.words.append(self._value(part))
            end = part.end_byte
        return command

    def _value(self, word: Node) -> str:
        return _unquoted(self._text[word.start_byte : word.end_byte])

    def _without_documents(self, text: str) -> str:
        """Puts a short here-string for each here-document, as the grammar often mistakes where one ends."""
        position, has_time = 0, _timer()
        while (opening := _HERE_DOCUMENT.search(text, position)) and has_time():
            before, position = text[: opening.start()], opening.start() + 2
            # It may be in a comment, in arithmetic or in quotes, which the last character would close.
            token = _parse(f"{before}<<E\nE\n'").descendant_for_byte_range(position, position + 1)
            if token and token.type == "heredoc_start" and (line := _REST_OF_LINE.match(text, opening.end())):
                delimiter, indent = _unquoted(opening[2]), "\t*" if opening[1] else ""
                closing = re.compile(rf"^{indent}{re.escape(delimiter)}(?=\r?$|\))", re.M).search(text, line.end())
                body_end, end = closing.span() if closing else (len(text), len(text))
                name = f"here-document-{len(self._documents)}"
                body = self._documents[name] = text[line.end() : body_end]
                if delimiter == opening[2]:
                    self.substitutions += filter(None, map("".join, _SUBSTITUTION.findall(body)))
                text = f"{before}<<<{name}{line[0]}{text[end:]}"
        return text


def _parse(text: str) -> Node:
    # The grammar loses line ends after a pipeline of three, and refuses `<<<` after another redirection.
    # So it gets operators of the same length that group the words in the same way.
    source = _PIPE.sub(lambda bar: bar[1] or "&", f"{text}\n").replace("<<<", "<  ").encode()
    has_time = _timer()

    def read(offset: int, _: object) -> bytes:
        """Once the time is up, the rest is blank."""
        chunk = source[offset : offset + _CHUNK]
        return chunk if has_time() else b"\n" * len(chunk)

    # Threads cannot share a parser, and a new one costs little.
    return Parser(_BASH).parse(read).root_node


def _timer() -> Callable[[], bool]:
    deadline = time.thread_time() + _MOST_CPU_SECONDS
    return lambda: time.thread_time() < deadline


def _unquoted(word: str) -> str:
    def content(match: re.Match[str]) -> str:
        escaped, single, double, c_style = match.groups("")
        double = re.sub(r'\\([$`"\\])|\\\n', r"\1", double)
        return escaped.strip("\n") + single + double + c_style.replace("\\n", "\n").replace("\\'", "'")

    return _QUOTED.sub(content, word)


def _unwrapped(words: list[str]) -> list[str]:
    rest, takes_a_value = deque(words), list[str]()
    while rest:
        word = rest.popleft()
        if word in takes_a_value and rest:
            rest.popleft()
        elif not _BEFORE_THE_PROGRAM.match(word):
            program = re.sub(r"^python[\d.]+$", "python", word.rpartition("/")[2])
            if rest and f"{program} {rest[0]}" in _WRAPPERS:
                program += f" {rest.popleft()}"
            if program not in _WRAPPERS:
                return [program, *rest]
            takes_a_value = _WRAPPERS[program].split()
    return []


def _output_of(command: _Command) -> str:
    match command.words:
        case ["echo" | "printf", *arguments]:
            return " ".join(arguments).replace("\\n", "\n")
        case ["cat" | "tee", *_]:
            return command.input
    return ""


def _scripts_run_by(words: list[str], input: str) -> list[str]:
    program, *arguments = words
    if program == "eval":
        return [" ".join(arguments)]
    if program not in SHELLS:
        return []
    letters, operands, rest = "", list[str](), iter(arguments)
    for argument in rest:
        if not argument.startswith(("-", "+")):
            operands = [argument]
            break
        if not argument.startswith("--"):
            letters += argument
            if argument.endswith(("o", "O")):
                next(rest, None)
    if "n" in letters:
        return []
    return operands if "c" in letters else [input] if "s" in letters or not operands else []
