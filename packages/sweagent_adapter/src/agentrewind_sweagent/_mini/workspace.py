"""Where one of mini's environments runs its commands."""

import os
from typing import Any

from minisweagent.environments.docker import DockerEnvironment
from minisweagent.environments.local import LocalEnvironment

from agentrewind import RewindError
from agentrewind.adapter import Remote
from agentrewind.docker import Container

_SHELLS = {"sh", "bash", "dash", "ash", "zsh"}


def workspace_of(env: Any) -> str | Container | Remote:
    if isinstance(env, LocalEnvironment):
        return env.config.cwd or os.getcwd()
    if isinstance(env, DockerEnvironment):
        if _SHELLS.isdisjoint(map(os.path.basename, env.config.interpreter)):
            raise RewindError("AgentRewind needs a shell such as bash as `environment.interpreter`.")
        return Container(env.container_id or "", workdir=env.config.cwd)
    if type(getattr(env, "deployment", None)).__module__.startswith("swerex."):
        from agentrewind_sweagent import _rex

        return _rex.workspace(env.deployment, env.config.cwd)
    raise unsupported(type(env).__name__)


def unsupported(kind: str) -> RewindError:
    return RewindError(f"AgentRewind cannot rewind the environment {kind}. Use `local`, `docker` or one of SWE-ReX.")
