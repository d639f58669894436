"""The options of `wrap`. The gateway is slow to import, so it waits until it is needed."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from agentrewind import RewindError


def wrap(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The agent, as you would start it.")],
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="For OpenAI's formats. Default: OPENAI_BASE_URL, else OpenAI.")
    ] = None,
    anthropic_upstream: Annotated[
        str | None,
        typer.Option(metavar="URL", help="For Anthropic's format. Default: ANTHROPIC_BASE_URL, else Anthropic."),
    ] = None,
    name: Annotated[str | None, typer.Option(metavar="RUN", help="The run to create or go on with.")] = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="DIR", help="What a rewind covers. Default: the present directory.")
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="NAME", help="Cover this running container, in which the agent works.")
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A YAML config.")] = None,
    check: Annotated[
        list[str] | None,
        typer.Option(metavar="CMD", help="A command that must pass before the agent may finish. Repeatable."),
    ] = None,
    store: Annotated[Path | None, typer.Option(help="Default: AGENTREWIND_STORE, else your data directory.")] = None,
) -> None:
    """Give any agent checkpoints and rewinds, through a gateway between it and its model."""
    from agentrewind.adapter import pinned, printable
    from agentrewind.docker import Container
    from agentrewind_gateway import _child, _wrap
    from agentrewind_gateway._settings import Settings

    if workspace is not None and container is not None:
        raise RewindError("Give --workspace or --container, not both.")
    if name is not None and not name.strip():
        raise RewindError("--name is empty. Name the run, or leave the option out.")
    directory, settings, store_path = pinned("." if workspace is None else workspace, config, store)
    place = os.path.realpath(directory) if container is None else Container(container)
    given = Settings(place, name, settings, check or (), Path(store_path) if store_path else None)
    code, last_line = _wrap.wrap(command, given, {"openai": upstream, "anthropic": anthropic_upstream})
    # The terminal may have hung up.
    with suppress(OSError):
        print(printable(last_line), file=sys.stderr)
    _child.exit_as(code)
