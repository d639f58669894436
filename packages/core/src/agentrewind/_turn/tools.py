"""The tools as the model sees them, and which of them it gets."""

from typing import TYPE_CHECKING, Any

from agentrewind._run.memory import LESSON_LIMIT

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource, RewindConfig
    from agentrewind._sandbox.workspace import Workspace

LIST, REWIND, READ, FIND_BREAK, GIVE_UP = "list_checkpoints", "rewind", "read_checkpoint", "find_break", "give_up"
SHELL = "shell"
COMMAND_SECONDS, LONGEST_COMMAND_SECONDS = 120, 3_600

_UNGUARDED = (LIST, REWIND)
"""The default. The others read, write or run things, past any guard that a user has put on their own tools."""

_DESCRIPTIONS = {
    LIST: "List the checkpoints that you can rewind to. One is saved before each of your turns. Each line shows what "
    "you did next, how that ended and which files changed. Use it to find the last point before a mistake.",
    REWIND: "Go back to an earlier checkpoint. The files, including ones that git ignores, and this conversation both "
    "return to that moment, and you continue from there. Use it when you have destroyed something that you "
    "cannot rebuild, or when an early choice was wrong and your fixes are piling up on top of it. A small slip "
    "is cheaper to fix in place.\n"
    "You will remember nothing after that checkpoint except your lesson. Write it for someone who was not there: "
    "what you tried, the evidence that it failed, and what to do instead, with any facts that were costly to "
    "find. For example: 'Ran gen.py --force to refresh one fixture. It emptied fixtures/, and 12 tests then "
    "failed with FileNotFoundError. Edit fixtures/a.json directly. The fix in src/parse.py is right, and kept.'",
    READ: "Show a file, or list a directory, as it was at a checkpoint. With `copy_to`, put it into the workspace "
    "instead, with no rewind. Use it to look at or get back something that you changed or deleted.",
    FIND_BREAK: "Find the step after which a command began to fail, by running it on the files of earlier "
    "checkpoints. It answers with the last good checkpoint, what the next step did, and both outputs. "
    "Your files end as they are now, but it takes back no write to excluded or outside paths.",
    GIVE_UP: "End the run as failed, when the checks cannot be made to pass and no checkpoint would help.",
}


def offered(config: "RewindConfig", workspace: "Workspace | None" = None) -> list[str]:
    """Given the workspace, it leaves out a tool that cannot work there."""
    chosen = () if "tools" in config.ablate else _UNGUARDED if config.tools is None else config.tools
    names = [name for name in _DESCRIPTIONS if name in chosen and (name != GIVE_UP or config.checks)]
    if FIND_BREAK in names and workspace is not None:
        from agentrewind._run.probes.places import is_open_to_model

        return [name for name in names if name != FIND_BREAK or is_open_to_model(workspace)]
    return names


def tool_schemas(
    config: "ConfigSource | None" = None, *, shell: bool = False, workspace: "Workspace | None" = None
) -> list[dict[str, Any]]:
    """The name, description and JSON Schema of each tool. `shell` adds one for the run's own bash."""
    from agentrewind._config import load_config

    settings = load_config({} if config is None else config)
    described = [(SHELL, "Run a bash command. The working directory and variables last between calls.")] * shell + [
        (name, getattr(settings.tool_descriptions, name) or _DESCRIPTIONS[name])
        for name in offered(settings, workspace)
    ]
    return [{"name": name, "description": text, "parameters": parameters(name)} for name, text in described]


def parameters(tool: str) -> dict[str, Any]:
    checkpoint = _typed("integer", f"A number from {LIST}.")
    timeout = _optional({"type": "integer"}, f"In seconds. Default: {COMMAND_SECONDS}.")
    lesson = f"What failed, the evidence, and what to do instead. At most {LESSON_LIMIT} characters."
    command = "Runs in a fresh bash, in the workspace. Exit code 0 is good, and 125 skips a state. Or a check's id."
    keep = (
        "Good work to carry back as it is now: files, directories or gitignore patterns, "
        "relative to the workspace. A file that you deleted stays deleted."
    )
    properties = {
        SHELL: {"command": {"type": "string"}, "timeout": timeout},
        LIST: {"before": _optional({"type": "integer"}, "Show the checkpoints just before this number, in full.")},
        REWIND: {
            "checkpoint": checkpoint,
            "lesson": _typed("string", lesson),
            "keep": _optional({"type": "array", "items": {"type": "string"}}, keep),
        },
        READ: {
            "checkpoint": checkpoint,
            "path": _typed("string", "Relative to the workspace."),
            "copy_to": _optional({"type": "string"}, "The copy's path, or DIRECTORY/ to put it in. It replaces files."),
            "offset": _optional({"type": "integer"}, "Where to go on, after an answer that was cut."),
        },
        FIND_BREAK: {"command": _typed("string", command), "timeout": timeout},
        GIVE_UP: {"reason": _typed("string", "Why it cannot be done, for the user.")},
    }[tool]
    required = [name for name, schema in properties.items() if "anyOf" not in schema]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _typed(kind: str, description: str) -> dict[str, Any]:
    return {"type": kind, "description": description}


def _optional(schema: dict[str, Any], description: str) -> dict[str, Any]:
    """A strict schema makes every argument mandatory, so null must be able to stand for none.

    A list of types would be shorter, but OpenHands and Gemini's client both garble one.
    """
    return {"anyOf": [schema, {"type": "null"}], "description": description}
