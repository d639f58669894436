"""Adds `bench` and `audit`. Every run loads this module, so it imports them only when asked."""

from typing import TYPE_CHECKING

from agentrewind.plugins import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind_bench._audit.command import audit

    app.command()(audit)
