"""Adds the commands. Every run loads this module, so it imports them only when asked."""

from typing import TYPE_CHECKING

from agentrewind.plugins import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind_sweagent._commands import mini, sweagent

    app.add_typer(sweagent, name="sweagent")
    app.add_typer(mini, name="mini")


@hookimpl
def agentrewind_harnesses() -> dict[str, str]:
    from agentrewind_sweagent._private_api import SUPPORTED

    return SUPPORTED
