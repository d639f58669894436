"""Recognises tool calls that reach outside the environment, where no rewind follows."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from agentrewind._hooks import hookimpl
from agentrewind._plugins import manager
from agentrewind._store.records import EffectRecord
from agentrewind._text import clip
from agentrewind._turn import steps
from agentrewind._turn.context import ToolCall
from agentrewind._turn.default_effects import recognise, scripts

if TYPE_CHECKING:
    from agentrewind._run.live import LiveRun


@hookimpl(trylast=True)
def agentrewind_effect(tool: str, arguments: Mapping[str, Any]) -> str | None:
    return recognise(tool, arguments)


def draft(run: "LiveRun", call: ToolCall) -> EffectRecord | None:
    """The user's rules come first, so that one of them can make a default effect a barrier."""
    rules = [
        rule
        for rule in run.config.effects
        if fnmatchcase(call.tool, rule.tool or "*")
        and (not rule.command or any(re.search(rule.command, script) for script in scripts(call.arguments)))
    ]
    name = manager().hook.agentrewind_effect(tool=call.tool, arguments=call.arguments)
    barrier = any(rule.barrier for rule in rules)
    for rule in rules[:1]:
        name = rule.id or name or rule.command or rule.tool
    if not name:
        return None
    history = run.history
    return EffectRecord(
        id=len(history.effects),
        after=history.head,
        before=len(history.checkpoints),
        name=name,
        tool=call.tool,
        arguments=run.put_context(dict(call.arguments)) or b"",
        summary=f"{clip(call.tool, 60)}({steps.describe(call.arguments, 200)})",
        barrier=barrier,
    )
