"""Records tool calls that reach outside the environment, where no rewind follows."""

import json
import re
from fnmatch import fnmatchcase

from agentrewind._plugins import emit, manager
from agentrewind._run.live import LiveRun
from agentrewind._run.tolerance import tolerated
from agentrewind._store import blobs
from agentrewind._store.records import EffectRecord
from agentrewind._turn.context import ToolCall
from agentrewind._turn.default_effects import recognise, scripts
from agentrewind._turn.summaries import describe_call


def record(run: LiveRun, call: ToolCall) -> None:
    """Call before the tool runs. The user's rules come first, so that one can make a default effect a barrier."""
    rules = [
        rule
        for rule in run.config.effects
        if fnmatchcase(call.tool, rule.tool or "*")
        and (not rule.command or any(re.search(rule.command, script) for script in scripts(call.arguments)))
    ]
    name = manager().hook.agentrewind_effect(tool=call.tool, arguments=call.arguments)
    if name is None:
        name = recognise(call.tool, call.arguments)
    for rule in rules[:1]:
        name = rule.id or name or rule.command or rule.tool
    if not name:
        return
    # An agent that writes code can pass a tool any Python value.
    arguments = json.loads(json.dumps(dict(call.arguments), default=repr, skipkeys=True))
    with tolerated(run, "An outside effect could not be recorded"), run.working():
        effect = EffectRecord(
            id=len(run.history.effects),
            after=run.history.head,
            before=len(run.history.checkpoints),
            name=str(name),
            tool=call.tool,
            arguments=blobs.put_json(run.store.objects, arguments),
            summary=describe_call(call),
            barrier=any(rule.barrier for rule in rules),
        )
        run.commit(run.state, effect, durable=True)
        emit("effect", run.name, effect=effect.name, call=effect.summary)
