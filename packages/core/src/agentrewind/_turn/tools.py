"""The tools as the model sees them."""

from typing import TYPE_CHECKING, Any

from agentrewind._run.memory import LESSON_LIMIT

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource, ToolDescriptions

LIST, REWIND, SHELL = "list_checkpoints", "rewind", "shell"
COMMAND_SECONDS, LONGEST_COMMAND_SECONDS = 120, 3_600

_LIST_DESCRIPTION = (
    "List the checkpoints that you can rewind to. One is saved before each of your turns. Each line shows what "
    "you did next, how that ended and which files changed. Use it to find the last point before a mistake."
)
_REWIND_DESCRIPTION = (
    "Go back to an earlier checkpoint. The files, including ones that git ignores, and this conversation both "
    "return to that moment, and you continue from there. Use it when you have destroyed something that you "
    "cannot rebuild, or when an early choice was wrong and your fixes are piling up on top of it. A small slip "
    "is cheaper to fix in place.\n"
    "You will remember nothing after that checkpoint except your lesson. Write it for someone who was not there: "
    "what you tried, the evidence that it failed, and what to do instead, with any facts that were costly to "
    "find. For example: 'Ran gen.py --force to refresh one fixture. It emptied fixtures/, and 12 tests then "
    "failed with FileNotFoundError. Edit fixtures/a.json directly. The fix in src/parse.py is right, and kept.'"
)


def tool_schemas(config: "ConfigSource | None" = None, *, shell: bool = False) -> list[dict[str, Any]]:
    """The name, description and JSON Schema of each tool. `shell` adds one for the run's own bash."""
    from agentrewind._config import load_config

    settings = load_config({} if config is None else config)
    rewinding = [] if "tools" in settings.ablate else _rewinding(settings.tool_descriptions)
    return [_shell(), *rewinding] if shell else rewinding


def _optional(schema: dict[str, Any], description: str) -> dict[str, Any]:
    """A strict schema makes every argument mandatory, so null must be able to stand for none.

    A list of types would be shorter, but OpenHands and Gemini's client both garble one.
    """
    return {"anyOf": [schema, {"type": "null"}], "description": description}


def _shell() -> dict[str, Any]:
    timeout = _optional({"type": "integer"}, f"In seconds. Default: {COMMAND_SECONDS}.")
    properties = {"command": {"type": "string"}, "timeout": timeout}
    return {
        "name": SHELL,
        "description": "Run a bash command. The working directory and variables last between calls.",
        "parameters": {"type": "object", "properties": properties, "required": ["command"]},
    }


def _rewinding(wording: "ToolDescriptions") -> list[dict[str, Any]]:
    before = _optional({"type": "integer"}, "Show the checkpoints just before this number, in full.")
    rewinding = {
        "checkpoint": {"type": "integer", "description": f"A number from {LIST}."},
        "lesson": {
            "type": "string",
            "description": f"What failed, the evidence, and what to do instead. At most {LESSON_LIMIT} characters.",
        },
        "keep": _optional(
            {"type": "array", "items": {"type": "string"}},
            "Good work to carry back as it is now: files, directories or gitignore patterns, "
            "relative to the workspace. A file that you deleted stays deleted.",
        ),
    }
    return [
        {
            "name": LIST,
            "description": wording.list_checkpoints or _LIST_DESCRIPTION,
            "parameters": {"type": "object", "properties": {"before": before}},
        },
        {
            "name": REWIND,
            "description": wording.rewind or _REWIND_DESCRIPTION,
            "parameters": {"type": "object", "properties": rewinding, "required": ["checkpoint", "lesson"]},
        },
    ]
