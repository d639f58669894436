"""What `agentrewind run` is asked to do, from its options and from a run that it resumes."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import load_config, run_name, run_to_resume, saved_run
from agentrewind.docker import Container, move
from agentrewind_langgraph._agent.providers import CHAT, Earlier, Model, choose

HARNESS = "agentrewind run"


@dataclass(frozen=True)
class Options:
    """Those that a new run and a resumed one both take."""

    task: str | None = None
    workspace: Path | None = None
    model: str | None = None
    provider: str | None = None
    base_url: str | None = None
    checks: Sequence[str] = ()
    config: Path | None = None
    max_steps: int = 500
    store: Path | None = None

    @property
    def has_task(self) -> bool:
        return bool(self.task and self.task.strip())

    def config_over(self, saved: RewindConfig) -> RewindConfig:
        values = (load_config(self.config) if self.config else saved).model_dump(mode="json", exclude_defaults=True)
        known = values.get("checks", [])
        added = [check for check in dict.fromkeys(self.checks) if all(each["run"] != check for each in known)]
        # Providers bind a saved run's reasoning to its tools, so those stay unless the file names others.
        return load_config({"tools": saved.tools} | values | {"checks": [*known, *added]})


@dataclass(frozen=True)
class Docker:
    image: str
    mounted: str | None
    """The directory of this machine that the container works in, if any."""
    workdir: str | None
    container: str = ""
    """Empty until one has been started."""


class _SavedModel(BaseModel):
    provider: str = CHAT.name
    model: str
    base_url: str


@dataclass(frozen=True)
class Job:
    name: str
    directory: str
    options: Options
    config: RewindConfig
    model: Model
    docker: Docker | None = None
    resuming: bool = False

    @classmethod
    def new(cls, name: str | None, image: str | None, options: Options) -> Self:
        directory = os.path.realpath(os.path.expanduser(options.workspace or "."))
        name = name or run_name(os.path.basename(directory)[:40] or "run", digits=6)
        if not options.has_task:
            raise RewindError('Give a task, as in `agentrewind run "Fix the tests" --model NAME`, or pass --resume.')
        if saved_run(name, options.store):
            raise RewindError(f"There is already a run called {name}. Pass --resume, or choose another name.")
        docker = Docker(image, None, None) if image else None
        if image and options.workspace:
            from agentrewind_langgraph._agent.image import WORKDIR

            if not os.path.isdir(directory):
                raise RewindError(f"The workspace {directory} is not a directory. Create it first.")
            docker = Docker(image, directory, WORKDIR)
        # This agent's shell has no guard that a tool could get past.
        config = options.config_over(load_config({"tools": "all"}))
        model = choose(options.model, options.provider, options.base_url, None)
        return cls(name, directory, options, config, model, docker)

    @classmethod
    def resumed(cls, name: str, options: Options) -> Self:
        saved = run_to_resume(name, HARNESS, options.store)
        if saved.status in ("finished", "passed") and not options.has_task:
            raise RewindError(f"The run {name} has finished. Give it a further task, or rewind it first.")
        details, docker, earlier = saved.details, None, None
        if image := details.get("image"):
            mounted = details.get("local", {}).get("directory")
            if options.workspace and os.path.realpath(options.workspace) != mounted:
                raise RewindError(f"The run {name} has its own workspace. Leave out --workspace.")
            docker = Docker(image, mounted, details["workdir"], saved.workspace.removeprefix("docker:"))
        # The demo has no endpoint, and a mirror may hold anything. The options then have to name the model.
        with suppress(ValidationError):
            if (used := _SavedModel.model_validate(details)).base_url:
                earlier = Earlier(used.provider, used.model, used.base_url, saved.details_were_pulled)
        config = options.config_over(saved.config)
        model = choose(options.model, options.provider, options.base_url, earlier)
        return cls(name, os.fspath(options.workspace or saved.workspace), options, config, model, docker, resuming=True)

    @property
    def workspace(self) -> str | Container:
        return Container(self.docker.container, workdir=self.docker.workdir) if self.docker else self.directory

    @property
    def details(self) -> dict[str, Any]:
        """What a resume needs besides the config."""
        model, docker = self.model, self.docker
        details = _SavedModel(provider=model.provider.name, model=model.name, base_url=model.url).model_dump()
        if docker:
            details |= {"image": docker.image, "workdir": docker.workdir, "local": {"directory": docker.mounted}}
        return details

    @property
    def place(self) -> str:
        return f"the container {self.docker.container}" if self.docker else self.directory

    @property
    def caution(self) -> str:
        if not self.docker:
            return "The agent's commands run on this machine, with your rights. A rewind restores only the workspace."
        mounted = f", which has {self.docker.mounted} mounted" if self.docker.mounted else ""
        removal = f"docker rm -f {self.docker.container}"
        return f"The agent's commands run in that container{mounted}. It stays until you run `{removal}`."

    @property
    def resume_command(self) -> str:
        store = ["--store", str(self.options.store)] if self.options.store else []
        return shlex.join(["agentrewind", "run", "--resume", self.name, *store])

    @contextmanager
    def placed(self) -> Iterator[Self]:
        """The job with its container running, if it has an image. One that no run came to use is removed again."""
        if not self.docker:
            yield self
            return
        from agentrewind_langgraph._agent import image

        if self.resuming and image.wake(self.docker.container):
            yield self
            return
        container = image.start(self.docker.image, self.docker.mounted)
        try:
            if self.resuming:
                move(self.name, container, self.options.store)
        except RewindError:
            image.remove(container)
            raise
        try:
            yield replace(self, docker=replace(self.docker, container=container))
        finally:
            if not saved_run(self.name, self.options.store):
                image.remove(container)
