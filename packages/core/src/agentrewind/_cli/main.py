"""Assembles the commands from the plugins, and turns an expected failure into one message."""

import io
import signal
import sys
from importlib.metadata import distributions
from typing import Annotated

import typer

from agentrewind._cli import commands
from agentrewind._errors import RewindError
from agentrewind._plugins import manager
from agentrewind._text import printable


def _print_versions(wanted: bool) -> None:
    if wanted:
        names = ((each, (each.name or "").lower().replace("_", "-")) for each in distributions())
        ours = [(name, each.version) for each, name in names if name.partition("-")[0] == "agentrewind"]
        # Of two copies of a package, Python imports the first.
        for name, version in sorted(dict(reversed(ours)).items()):
            typer.echo(f"{name} {version}")
        raise typer.Exit


def _global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_versions, help="Show the installed packages' versions.")
    ] = False,
) -> None:
    """The option's callback does the work, as it runs before a command is asked for."""


def application() -> typer.Typer:
    app = typer.Typer(
        help="Checkpoint and rewind a coding agent's context and environment together.",
        callback=_global_options,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    manager().hook.agentrewind_commands(app=app)
    commands.add_to(app)
    return app


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    # Being terminated or hung up on then stops the agent's command and puts the files back, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        application()(prog_name="agentrewind")
    except (RewindError, OSError) as error:
        sys.exit(f"agentrewind: {printable(str(error))}")
