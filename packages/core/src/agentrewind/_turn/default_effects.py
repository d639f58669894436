"""The tool calls that count as outside effects without any configuration."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_ONE_COMMAND = ("command", "cmd")
_COMMAND_KEYS = (*_ONE_COMMAND, "commands", "script")
_WRITING = r"(?i:POST|PUT|PATCH|DELETE)"
# Each is matched against a command's words, `as_line`.
_EFFECTS = {
    "git push": r"git( (-[Cc]|--git-dir|--work-tree) \S+| -\S+)*+ push (?!(.* )?-n )",
    "publish": r"(twine upload|gem push|docker push|gh release create|mvn .*\bdeploy(:\S+)?|"
    r"(npm|pnpm|yarn|yarn npm|bun|cargo|uv|poetry|pdm|hatch|flit) publish) ",
    "http": rf"curl(?= )(?!.* (-G|--get|-X ?GET) ).* (-[a-zA-Z]*X ?{_WRITING}|--request[ =]{_WRITING}|"
    r"-[fiksSLv]*[dFT]|--data|--json|--form|--upload-file)|"
    rf"wget (.* )?--(post-data|post-file|method[ =]{_WRITING})|(https?|xh) (-\S+ )*{_WRITING} |"
    rf"gh (api (.* )?(-X ?|--method[ =]){_WRITING}|(pr|issue) (create|merge|close|comment|edit) )",
}
# Each of those commands has one of these words. Most scripts have none, and need no parsing.
_HINT = re.compile(r"push|publish|upload|deploy|curl|wget|\b(gh|https?|xh)\s")


def recognise(tool: str, arguments: Mapping[str, Any]) -> str | None:
    """The name of the call's effect, if it has one."""
    if "url" in arguments and re.fullmatch(_WRITING, str(arguments.get("method", tool.rpartition("_")[2]))):
        return "http"
    return next(filter(None, map(_effect_of, bash_scripts(arguments))), None)


def bash_scripts(arguments: Mapping[str, Any]) -> Iterator[str]:
    """The `scripts`, quoted for parsing."""
    return scripts({**arguments, **{key: _as_script(arguments[key]) for key in _ONE_COMMAND if key in arguments}})


def as_line(words: Sequence[str]) -> str:
    """For patterns: a space after every word, and none inside one."""
    return "".join(re.sub(r"\s", "_", word[:200]) + " " for word in words)


def scripts(arguments: Mapping[str, Any]) -> Iterator[str]:
    """Only arguments that get run: a file that merely mentions `git push` is no effect."""
    for value in filter(None, map(arguments.get, _COMMAND_KEYS)):
        # A list holds either the words of one command or several commands.
        if isinstance(value, list):
            yield " ".join(map(str, value))
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def _as_script(command: Any) -> Any:
    """A list that starts with a program's name is that program's arguments, which no shell reads."""
    is_argv = isinstance(command, list) and command and " " not in str(command[0])
    return shlex.join(map(str, command)) if is_argv else command


def _effect_of(script: str) -> str | None:
    if not _HINT.search(re.sub(r"""\\\n|[\\'"]""", "", script)):
        return None
    from agentrewind._turn.bash_commands import commands

    for words in commands(script):
        if "--dry-run" not in words and "--help" not in words:
            line = as_line(words)
            for name, pattern in _EFFECTS.items():
                if re.match(pattern, line):
                    return name
    return None
