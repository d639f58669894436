"""What a person must know about a run that has just got a workspace of its own."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from agentrewind._environment.files import git_outside
from agentrewind._environment.files.own_git import lacks_head
from agentrewind._run.copies import strays
from agentrewind._run.live import LiveRun
from agentrewind._store import tables
from agentrewind._text import shown, some

_LISTED = 10


def warnings(run: LiveRun) -> Iterator[str]:
    head = run.history.record(run.state.head or 0)
    if parts := sorted((run.history.read(head.parts) or {}).keys() - {"shell"}):
        yield f"Parts that only a rewind restores, in case the original shares them: {some(parts, _LISTED)}."
    if absent := [*head.uncaptured, *run.config.exclude]:
        yield f"Never saved, so not here: {some(absent, _LISTED)}."
    if run.sandbox.is_local:
        yield from _about_the_place(run)
        if origins := run.history.run.settings.origins:
            yield from _about_the_originals(run, origins)


def _about_the_place(run: LiveRun) -> Iterator[str]:
    here = Path(run.workspace)
    if (outer := git_outside.top_of(bytes(here))) and outer != bytes(here):
        yield f"It has no .git of its own, so git commands there would act on the repository in {shown(outer)}."
    if lacks_head(here / ".git"):
        yield "Git has since pruned the commit that was checked out, so check out another. The files are whole."
    with run.working():
        around = [each.name for each in tables.runs(run.store.db) if Path(each.workspace) in here.parents]
    if around:
        yield f"It is inside the workspace of {some(around, _LISTED)}, whose rewinds would change it."


def _about_the_originals(run: LiveRun, origins: tuple[str, ...]) -> Iterator[str]:
    shell = run.state.shell.changes if run.state.shell else {}
    variables = {name: value for name, value in os.environ.items() if name not in ("PWD", "OLDPWD", "_")}
    found = {
        "These files, which you should mend or rebuild,": [*map(shown, strays.strays(run.workspace, origins))],
        "These parts of the shell's state": [
            key for key, text in shell.items() if strays.mentions(text or "", origins)
        ],
        "Your own variables, which an agent inherits,": [
            k for k, v in variables.items() if strays.mentions(v, origins)
        ],
        "These keys of the config": [
            key
            for key, value in run.history.run.settings.config.items()
            if strays.mentions(json.dumps(value, ensure_ascii=False), origins)
        ],
    }
    for what, names in found.items():
        if names:
            yield f"{what} still point at {' or '.join(map(shown, origins))}: {some(names, _LISTED)}."
