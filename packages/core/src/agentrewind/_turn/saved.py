"""What an adapter needs to know of a run before it resumes it from the store alone."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from agentrewind._config import RewindConfig, load_config
from agentrewind._errors import NotFound
from agentrewind._run.history import find_run
from agentrewind._run.portable import has_own_details
from agentrewind._store.store import Store, StorePath, locate


@dataclass(frozen=True)
class SavedRun:
    workspace: str
    harness: str | None
    config: RewindConfig
    details: Mapping[str, Any]
    """As last given to `Recovery`."""
    details_were_pulled: bool
    """Whether `details` may have come from a mirror, and so from someone else. Send no secret where they say."""
    status: str | None
    """How its last turn ended, unless it was cut short or has been rewound since."""


def saved_run(name: str, store: StorePath = None) -> SavedRun | None:
    try:
        with closing(Store(locate(store), create=False)) as opened, opened.using():
            run = find_run(opened, name)
    except NotFound:
        return None
    notes, settings = run.cursor.notes, run.settings
    status = None if "follow" in notes else notes.get("status")
    config, details = load_config(settings["config"]), notes.get("details") or {}
    return SavedRun(run.workspace, settings["harness"], config, details, not has_own_details(run), status)
