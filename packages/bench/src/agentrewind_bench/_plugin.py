"""Adds `bench` and `audit`. Every run loads this module, so it imports them only when asked."""

from typing import TYPE_CHECKING

from agentrewind.plugins import hookimpl

if TYPE_CHECKING:
    import typer


@hookimpl
def agentrewind_commands(app: "typer.Typer") -> None:
    from agentrewind_bench._audit.command import audit
    from agentrewind_bench._commands import bench

    app.add_typer(bench, name="bench")
    app.command()(audit)


@hookimpl
def agentrewind_bench_harnesses() -> dict[str, str]:
    return {name: f"agentrewind_bench._harnesses.{name}" for name in ("langgraph", "mini", "openhands", "sweagent")}
