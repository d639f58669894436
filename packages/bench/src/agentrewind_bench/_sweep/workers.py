"""Where episodes run: in processes of this machine, or on a Ray cluster."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from agentrewind import RewindError
from agentrewind.adapter import clip
from agentrewind_bench._episode.episode import Job, Outcome, run_episode

type Submit = Callable[[Job], Future[Outcome]]

_RETRIES = 3


@contextmanager
def here(workers: int) -> Iterator[Submit]:
    """A thread watches each episode, whose agent has a process of its own."""
    stop = threading.Event()
    with ThreadPoolExecutor(workers) as threads:
        try:
            yield lambda job: threads.submit(run_episode, job, stop)
        finally:
            stop.set()


@contextmanager
def on_ray(address: str) -> Iterator[Submit]:
    try:
        import ray
    except ModuleNotFoundError:
        raise RewindError("--ray needs Ray. Install it with `pip install ray`.") from None
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise RewindError(f"Cannot join the Ray cluster at {clip(address, 100)}: {clip(str(error), 300)}") from error
    # Ray runs it again if its worker dies. `run_episode` returns its own errors.
    remote = ray.remote(num_cpus=1, max_retries=_RETRIES)(run_episode)
    running: dict[Future[Outcome], Any] = {}

    def submit(job: Job) -> Future[Outcome]:
        reference = remote.remote(job)
        running[future := reference.future()] = reference
        future.add_done_callback(running.pop)
        return future  # type: ignore[no-any-return]

    try:
        yield submit
    finally:
        # Cancelled first, so that they remove their containers.
        for reference in (left := list(running.values())):
            ray.cancel(reference)
        if left:
            ray.wait(left, num_returns=len(left), timeout=30)
        ray.shutdown()
