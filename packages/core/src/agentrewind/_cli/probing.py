"""`exec` and `bisect`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from itertools import pairwise
from math import inf
from textwrap import indent
from typing import TYPE_CHECKING, Annotated

import typer

from agentrewind._cli.common import JsonOption, RunName, StoreOption, open_history, say, say_json
from agentrewind._errors import RewindError
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.opening import workspace_of
from agentrewind._text import printable
from agentrewind._turn import checks, listing

if TYPE_CHECKING:
    from agentrewind._run.probes.place import Place

Command = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND...", help="A program and its arguments, or one line for bash.")
]
InPlace = Annotated[
    bool, typer.Option("--in-place", help="Move the workspace's own files, and put them back afterwards.")
]

_OUTPUT_LIMIT = 2_000


def execute(
    name: RunName,
    number: Annotated[int, typer.Argument(metavar="CHECKPOINT")],
    command: Command,
    in_place: InPlace = False,
    store: StoreOption = None,
) -> None:
    """Run a command on the files of a checkpoint, and exit as it does. The workspace stays as it is."""
    script = _script(command)
    with open_history(name, store) as history:
        history.checkpoint(number)
        with _place(history, in_place) as place:
            place.go_to(number)
            code = place.attached(script)
    raise typer.Exit(code)


def bisect(
    name: RunName,
    command: Command,
    good: Annotated[int | None, typer.Option(metavar="N", help="A checkpoint where it passes.")] = None,
    bad: Annotated[int | None, typer.Option(metavar="N", help="One where it fails. Default: the present.")] = None,
    in_place: InPlace = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find the step after which a command began to fail. As in git, 0 is good, 125 skips, and 1 to 127 are bad."""
    from agentrewind._run.probes import bisection

    script = _script(command)
    with open_history(name, store) as history:
        bisection.line_between(history, good, bad)
        _tell("Saving the present." if in_place else "Making a scratch copy of the workspace.")
        with _place(history, in_place) as place:
            found = bisection.bisect(
                place, bisection.as_git_does(place, script, inf), good=good, bad=bad, progress=_tell
            )
            suspects = pairwise(bisection.suspects(place.history, found))
            steps = [f"{before.id}: {listing.happened(place.history, after)}" for before, after in suspects]
    if as_json:
        say_json(asdict(found))
    else:
        say(found.summary, *steps)
        for kind, output in (("passing", found.good_output), ("failing", found.bad_output)):
            if output:
                say("", f"The {kind} output:", indent(checks.shortened(output, _OUTPUT_LIMIT), "  "))
    raise typer.Exit(found.outcome != "found")


def _script(words: list[str]) -> str:
    if not words[0].strip():
        raise RewindError("The command is empty. Write it after --.")
    return words[0] if len(words) == 1 else shlex.join(words)


@contextmanager
def _place(history: History, in_place: bool) -> Iterator["Place"]:
    from agentrewind._run.probes import places
    from agentrewind._run.probes.scratch import scratch

    name, store = history.run.name, history.store
    with ExitStack() as stack:
        if in_place:
            store.migrate()
            run = stack.enter_context(closing(LiveRun(name, workspace_of(history.run), store.path)))
            opening = places.of_live_run(run, is_in_place=True)
        else:
            places.require_scratch(history, "--in-place")
            opening = scratch(store.path, name)
        yield stack.enter_context(opening)


def _tell(*lines: str) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr)
