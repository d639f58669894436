"""Ends an agent's own command with one line, where it would print a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from agentrewind import RewindError
from agentrewind.adapter import printable


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except RewindError as error:
        sys.exit(f"agentrewind: {printable(str(error))}")
