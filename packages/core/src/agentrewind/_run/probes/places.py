"""Decides where a probe may run."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from agentrewind._errors import RewindError
from agentrewind._run.history import History
from agentrewind._run.live import LiveRun
from agentrewind._run.opening import workspace_of
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.local import namespace
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.workspace import Workspace

if TYPE_CHECKING:
    from agentrewind._run.probes.place import Place


def is_open_to_model(workspace: Workspace) -> bool:
    """A model may not have the files of a directory on this machine moved about."""
    if isinstance(workspace, Remote):
        return not workspace.is_here
    return isinstance(workspace, Container) or namespace.obstacle() is None


def require_scratch(history: History, how_to_ask: str) -> None:
    """For a person, who must ask before the real files are moved."""
    if history.run.settings.container:
        workspace_of(history.run)  # A remote sandbox is out of reach, which asking would not mend.
        cause = f"The run {history.run.name} is in a sandbox, where a probe can have no scratch copy."
    elif obstacle := namespace.obstacle():
        cause = f"A probe's scratch copy needs a private mount namespace, and none can be had here ({obstacle})."
    else:
        return
    raise RewindError(f"{cause} With {how_to_ask} it moves the real files, and puts them back afterwards.")


def of_live_run(run: LiveRun, *, is_in_place: bool) -> AbstractContextManager["Place"]:
    from agentrewind._run.probes.in_place import in_place
    from agentrewind._run.probes.scratch import scratch

    return in_place(run) if is_in_place else scratch(run.store.path, run.name, run.withheld, run.sandbox.variables)
