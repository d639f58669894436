"""Recognises the tool calls that wait for something, and so repeat themselves by design."""

import ast
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from agentrewind._hooks import Waiting
from agentrewind._turn.default_effects import as_line, bash_scripts

type _Activity = Waiting | Literal["work"]

_WORDS_READ = 40
_LONGEST_CODE = 20_000

_OPTIONS = r"(?:-\S+ (?:[^-\s]\S* )?)*"
_DOCKER = rf"(?:docker|podman|docker-compose) {_OPTIONS}(?:(?:compose|container|service) {_OPTIONS})?"
_KUBECTL = rf"(?:kubectl|oc) {_OPTIONS}"
_LOG = r"(?:\S*\.(?:log|out|err|output)(?:\.\d+)?|/var/log/\S+) "
# Each is matched against a command's words, `as_line`.
_PAUSE = (
    rf"(?:sleep|wait|watch|inotifywait|wait-on|wait-for-it(?:\.sh)?) |tail (?:.* )?(?:-\w*[fF]|--follow)|"
    rf"{_DOCKER}wait |{_KUBECTL}(?:wait|rollout status) |gh run watch |aws \S+ wait "
)
_POLL = (
    r"(?:ps|pgrep|pidof|jobs|top|lsof|ss|netstat|nvidia-smi|squeue|qstat|journalctl|pg_isready) |kill -0 |"
    rf"tail (?:.* )?{_LOG}|grep -\w*q\w* (?:.* )?{_LOG}|tmux {_OPTIONS}capture-pane |"
    rf"{_DOCKER}(?:ps|logs|inspect) |{_KUBECTL}(?:get|logs) |gh (?:run (?:view|list)|pr checks) |"
    rf"(?:systemctl|supervisorctl|pm2) {_OPTIONS}(?:status|is-active|logs) |service \S+ status |"
    r"(?:redis-cli|mysqladmin) (?:.* )?(?i:ping) |nc (?:.* )?-\w*z|"
    r"(?:curl|wget|https?|xh) (?!.*(?:POST|PUT|PATCH|DELETE|-d|--data\S*|--json) )"
    r"(?:.* )?\S*/_?(?:health(?:z|check)?|ready|readyz|readiness|livez|liveness|ping|status)/?(?:\?\S*)? "
)
_PLUMBING = r"(?:cd|echo|printf|date|true|false|:|test|exit|cat|ls|[ef]?grep|head|tail|wc|sort|cut|tr|awk|jq) "
"""These only shape or frame what a poll shows."""
# Each command that waits has one of these words. Most scripts have none, and need no parsing.
_HINT = (
    r"sleep|wait|watch|\b(?:tail|ps|pgrep|pidof|jobs|top|lsof|ss|netstat|nvidia-smi|squeue|qstat|journalctl|"
    r"pg_isready|kill|log|out|err|output|tmux|docker|podman|kubectl|oc|gh|systemctl|supervisorctl|pm2|service|"
    r"redis-cli|mysqladmin|nc|curl|wget|https?|xh)\b"
)

_PAUSING_TOOLS = {"wait", "await", "sleep", "poll"}
_POLLING_TOOLS = {"status", "logs", "output", "health", "progress"}
_OTHER_TOOLS = {"git", "set", "update", "create", "delete", "write", "run"}
_TERMINALS = ("terminal", "shell", "bash")
_TYPED_KEYS = ("command", "cmd", "chars", "keystrokes")
_RUNS_A_COMMAND = {"shell", "bash", "system", "run", "call", "check_call", "check_output", "getoutput", "Popen"}


def recognise(tool: str, arguments: Mapping[str, Any], failed: bool) -> Waiting | None:
    """A call that also does other work is no poll: `make > make.log; tail make.log` runs make."""
    found = set(_of_call(tool, arguments, failed))
    return "pause" if "pause" in found else "poll" if found == {"poll"} else None


def _of_call(tool: str, arguments: Mapping[str, Any], failed: bool) -> Iterator[_Activity]:
    yield from _of_tool(tool)
    if arguments.get("action") == "wait":
        yield "pause"
    # Typing nothing is how some terminals are asked for more output. It fails if nothing is running.
    types_nothing = any(isinstance(text := arguments.get(key), str) and not text.strip() for key in _TYPED_KEYS)
    if not failed and (types_nothing or (tool in _TERMINALS and not arguments)):
        yield "pause"
    for script in bash_scripts(arguments):
        yield from _of_bash(script)
    if isinstance(code := arguments.get("code"), str):
        yield from _of_python(code)


def _of_tool(name: str) -> Iterator[_Activity]:
    """Its name is all that says what a tool is for."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name[:200])}
    if not words & _OTHER_TOOLS:
        if words & _PAUSING_TOOLS:
            yield "pause"
        if words & _POLLING_TOOLS:
            yield "poll"


def _of_bash(script: str) -> Iterator[_Activity]:
    if not re.search(_HINT, re.sub(r"\| ?tail\b", "", script)):
        yield "work"
        return
    from agentrewind._turn.bash_commands import SHELLS, commands

    for words in commands(script):
        line = as_line(words[:_WORDS_READ])
        if re.match(_PAUSE, line):
            yield "pause"
        elif re.match(_POLL, line):
            yield "poll"
        elif words[:2] == ["python", "-c"] and words[2:]:
            yield from ("work", *_of_python(words[2]))
        # The commands of a shell's `-c` script come up by themselves.
        elif not re.match(_PLUMBING, line) and not (words[0] in SHELLS and re.search(r" -\w*c ", line)):
            yield "work"


def _of_python(code: str) -> Iterator[_Activity]:
    """For agents that call their tools from code."""
    if len(code) > _LONGEST_CODE:
        return
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _RUNS_A_COMMAND:
                given = [*node.args, *(each.value for each in node.keywords)][:1]
                for script in bash_scripts({"command": _literal(*given) if given else None}):
                    yield from _of_bash(script)
            case ast.Call(func=ast.Attribute(attr="sleep")):
                yield "pause"
            case ast.Call(func=ast.Name(id=name)) if name != "print":
                yield from list(_of_tool(name)) or ["work"]


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.List):
        return [_literal(each) for each in node.elts]
    return node.value if isinstance(node, ast.Constant) else "unknown"
