"""The container that `agentrewind run --image` works in."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

import docker
import requests
from docker.errors import DockerException, ImageNotFound, NotFound
from docker.types import Mount

from agentrewind import RewindError
from agentrewind.adapter import clip

WORKDIR = "/workspace"


def start(image: str, directory: str | None) -> str:
    """Returns the container's name. Without a directory to mount, the agent works where the image says."""
    name = f"agentrewind-{uuid.uuid4().hex[:8]}"
    with _engine() as client:
        try:
            container = client.containers.create(
                image,
                name=name,
                entrypoint=["sleep", "2147483647"],
                # Reaps the processes that a rewind stops.
                init=True,
                mounts=[Mount(WORKDIR, directory, type="bind")] if directory else [],
                working_dir=WORKDIR if directory else None,
            )
        except ImageNotFound:
            raise RewindError(f"Docker has no image {clip(image, 100)}. Pull or build it first.") from None
        try:
            container.start()
        except BaseException:
            container.remove(force=True, v=True)
            raise
    return name


def wake(name: str) -> bool:
    """Whether the container still exists. If so, it is running now."""
    with _engine() as client:
        try:
            client.containers.get(name).start()
        except NotFound:
            return False
    return True


def remove(name: str) -> None:
    with _engine() as client:
        client.containers.get(name).remove(force=True, v=True)


@contextmanager
def _engine() -> Iterator[docker.DockerClient]:
    try:
        with closing(docker.from_env()) as client:
            yield client
    except (DockerException, requests.RequestException) as error:
        cause = getattr(error, "explanation", None) or f"Start it, or set DOCKER_HOST. ({error})"
        raise RewindError(f"Docker failed. {clip(str(cause), 300)}") from error
