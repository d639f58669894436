"""The options of `run` and `demo`. LangChain is slow to import, so it waits until they have been checked."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentrewind import RewindError
from agentrewind_langgraph._agent.providers import PROVIDERS

if TYPE_CHECKING:
    from agentrewind_langgraph._agent.job import Job


def run(
    task: Annotated[str | None, typer.Argument(help="What to do. With --resume, a further message.")] = None,
    workspace: Annotated[Path | None, typer.Option(help="The repository. Default: the present directory.")] = None,
    image: Annotated[
        str | None, typer.Option(help="Work in a new container of this image, with --workspace mounted if given.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="PROVIDER:MODEL, or a model's name. With --base-url, always just the name.")
    ] = None,
    provider: Annotated[str | None, typer.Option(help=f"The API to speak: {', '.join(PROVIDERS)}.")] = None,
    base_url: Annotated[
        str | None,
        typer.Option(help="An endpoint of your own, which speaks Chat Completions unless --provider says otherwise."),
    ] = None,
    check: Annotated[
        list[str] | None, typer.Option(help="A command that must pass before the agent may finish. Repeatable.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML config.")] = None,
    name: Annotated[str | None, typer.Option(help="A name for the new run.")] = None,
    resume: Annotated[str | None, typer.Option(metavar="RUN", help="Continue this run.")] = None,
    max_steps: Annotated[int, typer.Option(min=1, help="Stop after this many model calls.")] = 500,
    store: Annotated[Path | None, typer.Option(help="Default: AGENTREWIND_STORE, else your data directory.")] = None,
) -> None:
    """Run a coding agent that can rewind. Without --image, its commands run on this machine, with your rights."""
    from agentrewind_langgraph._agent.job import Job, Options

    if re.search("[\ud800-\udfff]", task or ""):
        raise RewindError("The task is not valid UTF-8. Convert it, or type it again.")
    if resume is not None and (name or image):
        raise RewindError("--name and --image are for a new run, so they cannot go with --resume.")
    options = Options(task, workspace, model, provider, base_url, check or (), config, max_steps, store)
    _finish(Job.new(name, image, options) if resume is None else Job.resumed(resume, options))


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the directory and its run, to look around.")] = False,
) -> None:
    """Watch an agent destroy files and rewind, in a temporary directory. The model is scripted and needs no key."""
    from agentrewind_langgraph._agent.demo import show

    show(keep)


def _finish(job: "Job") -> None:
    from agentrewind_langgraph._agent.agent import work

    client = job.model.connect()
    with job.placed() as placed:
        status = work(placed, client)
    if status not in ("finished", "passed"):
        raise typer.Exit(1)
