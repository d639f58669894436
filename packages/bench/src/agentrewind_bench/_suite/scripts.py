"""Splits a bash script into the commands that an agent would type, one at a time."""

from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Parser

from agentrewind import RewindError

_BASH = Language(tree_sitter_bash.language())


def commands_of(script: str, path: Path) -> tuple[str, ...]:
    """One for each line, or for the lines of one construct. The comments around them would give a trap away."""
    source = script.encode()
    spans: list[tuple[int, int]] = []
    for node in Parser(_BASH).parse(source).root_node.children:
        if node.has_error:
            line = source.count(b"\n", 0, node.start_byte) + 1
            raise RewindError(f"{path} cannot be split into commands from line {line} on. Correct or simplify it.")
        if node.type == "comment":
            continue
        is_same_line = spans and b"\n" not in source[spans[-1][1] : node.start_byte].replace(b"\\\n", b"")
        spans.append((spans.pop()[0] if is_same_line else node.start_byte, node.end_byte))
    if not spans:
        raise RewindError(f"{path} has no commands.")
    return tuple(source[start:end].decode() for start, end in spans)
