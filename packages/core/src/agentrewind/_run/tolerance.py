"""Which failures a run goes on after."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentrewind._errors import HalfRestored, RewindError
from agentrewind._plugins import warn
from agentrewind._run.live import LiveRun


@contextmanager
def tolerated(run: LiveRun, what: str) -> Iterator[None]:
    """Any expected failure becomes a warning, except a restore that is half done."""
    try:
        yield
    except HalfRestored:
        raise
    except RewindError as error:
        warn(run.name, f"{what}. {error}")
