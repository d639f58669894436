"""What the user has said of the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from agentrewind import RewindConfig, RewindError
from agentrewind.adapter import saved_run
from agentrewind.docker import Container


@dataclass(frozen=True)
class Settings:
    workspace: str | Container
    """A directory is given by its real path."""
    name: str | None = None
    config: RewindConfig | None = None
    checks: Sequence[str] = ()
    store: Path | None = None

    @property
    def directory(self) -> str | None:
        return self.workspace if isinstance(self.workspace, str) else None

    def config_of(self, run: str) -> RewindConfig:
        """With no config given, a run keeps its own, and so what it excludes."""
        saved = None if self.config else saved_run(run, self.store)
        config = self.config or (saved.config if saved else RewindConfig())
        if config.replicas:
            raise RewindError("`replicas` is for servers, and `wrap` cannot use it. Take it out of the config.")
        added = [each for each in dict.fromkeys(self.checks) if each not in (check.run for check in config.checks)]
        return RewindConfig(**config.model_dump(exclude_defaults=True) | {"checks": [*config.checks, *added]})
