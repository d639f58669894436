"""Adds `run` and `demo`. Every run loads this module, so it imports them only when asked."""

from typing import TYPE_CHECKING

from agentrewind.plugins import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind_langgraph._agent import commands

    app.command()(commands.run)
    app.command()(commands.demo)


@hookimpl
def agentrewind_harnesses() -> dict[str, str]:
    return {"langgraph": ">=1.2.4,<2", "langchain": ">=1.3,<2"}
