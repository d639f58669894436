"""Looks at the workspace of a run without holding it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from agentrewind._environment.environment import files_of
from agentrewind._environment.files.files import Files
from agentrewind._run.history import History
from agentrewind._run.opening import workspace_of
from agentrewind._sandbox.workspace import reach


@contextmanager
def readers_files(history: History) -> Iterator[Files]:
    """What this captures is never committed."""
    from agentrewind._config import load_config

    config = load_config(history.run.settings.config | {"journal": False})
    with closing(reach(workspace_of(history.run))) as sandbox:
        yield files_of(history.store, history.run, sandbox, config, lambda *_: None)
