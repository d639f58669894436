"""Adds `wrap`. Every run loads this module, so it imports that only when asked."""

from typing import TYPE_CHECKING

from agentrewind.plugins import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind_gateway._command import wrap

    # All from the command's name on is the command's, with or without the `--`.
    app.command(context_settings={"allow_interspersed_args": False})(wrap)
