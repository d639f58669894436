"""Assembles the commands from the plugins, and turns an expected failure into one message."""

import io
import signal
import sys

import typer

from agentrewind._errors import RewindError
from agentrewind._plugins import manager
from agentrewind._text import printable


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace", line_buffering=True)
    # Being terminated then stops the agent's command and rolls back a restore, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app = typer.Typer(
        help="Checkpoint and rewind a coding agent's context and environment together.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    try:
        manager().hook.agentrewind_commands(app=app)
        app(prog_name="agentrewind")
    except (RewindError, OSError) as error:
        sys.exit(f"agentrewind: {printable(str(error))}")
