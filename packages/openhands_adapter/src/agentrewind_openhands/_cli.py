"""Adds `agentrewind openhands`. Every run loads this module, so it imports the commands only when asked."""

from typing import TYPE_CHECKING

from agentrewind.plugins import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind_openhands._install import commands

    app.add_typer(commands, name="openhands")


@hookimpl
def agentrewind_harnesses() -> dict[str, str]:
    return {"openhands-sdk": ">=1.34,<2"}
