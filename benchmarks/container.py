"""A whole container, beside `docker commit`."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import docker
from docker.errors import DockerException

from agentrewind import Run
from agentrewind.docker import Container
from benchmarks import trees
from benchmarks.speed import timed

IMAGE = "agentrewind-test"
# One of the image's own files each time, so that every rewind has to fetch from it.
_SYSTEM_FILES = ["/etc/issue", "/etc/issue.net", "/etc/debian_version", "/etc/shells", "/etc/profile"]


@dataclass
class Figures:
    driver: str
    image_bytes: int
    stored: int
    first: float
    step: float
    rewind: float
    commit: float
    commit_and_start: float


def measure(store: Path) -> Figures | None:
    try:
        client = docker.from_env(timeout=600)
        image_bytes = client.images.get(IMAGE).attrs["Size"]
    except DockerException:
        return None
    with ExitStack() as made:

        def start(image: Any) -> Any:
            started = client.containers.run(image, detach=True, network_mode="none")
            made.callback(started.remove, force=True)
            return started

        def commit() -> Any:
            image = box.commit()
            made.callback(client.images.remove, image.id, force=True)
            return image

        def commit_and_start(earlier: Any) -> None:
            commit()
            start(earlier)

        box = start(IMAGE)
        with Run.open("bench", Container(box.id), store) as run:
            first = timed(run.checkpoint)
        stored, rounds = trees.size_on_disk(store), []
        with Run.open("bench", Container(box.id), store) as run:
            for name in _SYSTEM_FILES:
                point, earlier = run.checkpoint().id, commit()
                before = box.exec_run(["cat", name]).output
                box.exec_run(["sh", "-c", f"echo edit | tee -a a.py b.py {name}"])
                step, committing = timed(run.checkpoint), timed(commit)
                restarting = timed(partial(commit_and_start, earlier))
                rounds.append((step, timed(partial(run.rewind, point)), committing, restarting))
                if box.exec_run(["cat", name]).output != before:
                    raise AssertionError(f"{name} was not put back")
    return Figures(client.info()["Driver"], image_bytes, stored, first, *map(median, zip(*rounds, strict=True)))
