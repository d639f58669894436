"""A SWE-ReX deployment as a workspace, and its session as a shell."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from swerex.deployment.docker import DockerDeployment
from swerex.deployment.local import LocalDeployment
from swerex.runtime.abstract import BashAction, CloseBashSessionRequest, Command, CreateBashSessionRequest

from agentrewind.adapter import Remote
from agentrewind.docker import Container
from agentrewind_sweagent._private_api import container_runtime

# The client gives up on a request after 300.
_SECONDS_FOR_THE_HELPER = 280
_SECONDS_FOR_A_LINE = 30


def workspace(deployment: Any, workdir: str, tool_state: Iterable[str] = ()) -> Container | Remote:
    if isinstance(deployment, DockerDeployment) and container_runtime(deployment) == "docker":
        return Container(deployment.container_name or "", workdir=workdir)
    is_here = isinstance(deployment, LocalDeployment)
    return Remote(partial(_execute, deployment.runtime), workdir, tool_state, is_here=is_here)


def _execute(runtime: Any, script: str, variables: Mapping[str, str] | None) -> str:
    env = None if variables is None else dict(variables)
    command = Command(command=["/bin/sh", "-c", script], env=env, cwd="/", timeout=_SECONDS_FOR_THE_HELPER)
    done = asyncio.run(runtime.execute(command))
    if done.exit_code:
        raise OSError(done.stderr.strip() or f"Exit code {done.exit_code}.")
    return str(done.stdout)


class RexShell:
    """The default session, which is running when this is made."""

    def __init__(self, runtime: Any) -> None:
        self.is_busy = False
        self.runtime = runtime
        self._is_running = True

    def output(self, line: str) -> str:
        # Asking for the exit code would double the time.
        action = BashAction(command=line, timeout=_SECONDS_FOR_A_LINE, check="ignore")
        return str(asyncio.run(self.runtime.run_in_session(action)).output)

    def run(self, script: str) -> None:
        if self._is_running and not self.is_busy:
            # SWE-ReX passes on whatever was raised at the other end.
            with suppress(Exception):
                self.output(script)

    def stop(self) -> None:
        if self._is_running:
            # As it ends, bash would hang up on its jobs and write its history.
            self.run("\\builtin disown -a; \\builtin unset HISTFILE")
            asyncio.run(self.runtime.close_session(CloseBashSessionRequest()))
            self._is_running = self.is_busy = False

    def start(self) -> None:
        if not self._is_running:
            asyncio.run(self.runtime.create_session(CreateBashSessionRequest(startup_timeout=_SECONDS_FOR_A_LINE)))
            self._is_running = True
