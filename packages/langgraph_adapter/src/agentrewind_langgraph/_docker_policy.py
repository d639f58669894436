"""Gives `DockerExecutionPolicy` one container for a whole turn. Its own ends with the shell, and takes all along."""

import copy
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from langchain.agents.middleware import DockerExecutionPolicy

from agentrewind import RewindError
from agentrewind.adapter import clip


@dataclass
class InContainer(DockerExecutionPolicy):
    """Starts each shell in a container that is running already, whose user, variables and limits it gets."""

    container: str = ""

    @classmethod
    def like(cls, policy: DockerExecutionPolicy, container: str) -> "InContainer":
        made = cls(container=container)
        vars(made).update(vars(policy))
        return made

    def spawn(self, *, workspace: Path, env: Mapping[str, str], command: Sequence[str]) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.binary, "exec", "--interactive", self.container, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            bufsize=1,
            start_new_session=True,
        )


@contextmanager
def container(
    policy: DockerExecutionPolicy, image: str | None, root: Path, env: Mapping[str, str], command: Sequence[str]
) -> Iterator[str]:
    """The id of one that the policy has started. An idle shell keeps it up, and ends it even if this process dies."""
    with tempfile.TemporaryDirectory() as directory:
        policy, file = copy.copy(policy), Path(directory, "id")
        policy.image, policy.extra_run_args = (
            image or policy.image,
            (*(policy.extra_run_args or ()), f"--cidfile={file}"),
        )
        try:
            keeper = policy.spawn(workspace=root, env=env, command=command)
        except (OSError, RuntimeError) as error:
            raise RewindError(f"The shell's container could not be started: {error}") from error
        with _ending(keeper):
            _require_ready(keeper)
            if not file.exists():
                raise RewindError(
                    f"{type(policy).__name__} has started no container with its `extra_run_args`, so it runs commands "
                    "where a rewind cannot follow them. Use DockerExecutionPolicy itself."
                )
            yield file.read_text().strip()


@contextmanager
def _ending(keeper: subprocess.Popen[str]) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            # Said, and not only shown by closing the pipe, which a forked process may have too.
            keeper.communicate("exit\n", timeout=30)
        keeper.kill()


def _require_ready(keeper: subprocess.Popen[str]) -> None:
    assert keeper.stdin and keeper.stdout and keeper.stderr
    with suppress(BrokenPipeError):
        print("echo; echo ready", file=keeper.stdin, flush=True)
    if "ready\n" not in keeper.stdout:
        raise RewindError(f"The shell's container could not be started: {clip(keeper.stderr.read().strip(), 300)}")
