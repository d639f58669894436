"""Turns a script's words into those of an agent whose shell is called bash, and which finishes with a command."""

import shlex

from tests.script import Call

MINI_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


def typed(call):
    """The command for a call."""
    arguments = dict(call.arguments)
    if call.tool in ("shell", "bash"):
        return arguments["command"]
    words = [
        str(arguments.pop(name)) for name in ("checkpoint", "lesson", "path", "command", "reason") if name in arguments
    ]
    words += [word for path in arguments.pop("keep", ()) for word in ("--keep", path)]
    return shlex.join([call.tool, *words, *(f"--{name}={value}" for name, value in arguments.items())])


def bash(command):
    return Call("bash", {"command": command})


def _translator(finish, call, batch=list):
    def translate(reply):
        if callable(reply):
            return lambda request: translate(reply(request))
        if isinstance(reply, list):
            return batch([*map(call, reply)])
        return finish if isinstance(reply, str) else call(reply) if isinstance(reply, Call) else reply

    return translate


def _block(command):
    return f"Next.\n```\n{command}\n```"


for_mini = _translator(bash(MINI_SUBMIT), lambda call: bash(typed(call)))
for_sweagent = _translator(
    Call("submit", {}),
    lambda call: bash(typed(call)) if call.tool == "shell" else call,
    lambda calls: bash("; ".join(map(typed, calls))),
)
for_thought_action = _translator(_block("submit"), lambda call: _block(typed(call)))
