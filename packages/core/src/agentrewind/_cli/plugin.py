"""Adds the core's commands. Every run loads this module, so it imports them only when asked."""

from typing import TYPE_CHECKING

from agentrewind._hooks import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind._cli import diff, doctor, moving, reading, transfer, upkeep, view

    app.command()(reading.runs)
    app.command()(reading.log)
    app.command()(reading.show)
    app.command()(diff.diff)
    app.command()(view.view)
    app.command()(moving.checkpoint)
    app.command()(moving.rewind)
    app.command()(moving.undo)
    app.command()(moving.fork)
    app.command()(moving.move)
    app.command()(transfer.push)
    app.command()(transfer.pull)
    app.command()(upkeep.verify)
    app.command()(upkeep.gc)
    app.command()(doctor.doctor)
