"""For commands that end in `-- PATH...`."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

PathsArgument = Annotated[list[str] | None, typer.Argument(metavar="-- PATH", help="Only these files and directories.")]


class EndsInPaths(TyperCommand):
    """The parser drops `--`, and would take the first path for an optional argument that was left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for end in [index for index, word in enumerate(args) if word == "--"][:2]:
            try:
                rest = super().parse_args(ctx, args[:end])
            except typer.BadParameter:
                # This `--` only ends the options, as it must before a run whose name starts with a dash.
                ctx.params.clear()
                continue
            ctx.params["paths"] = [*(ctx.params["paths"] or ()), *args[end + 1 :]]
            return rest
        return super().parse_args(ctx, args)
