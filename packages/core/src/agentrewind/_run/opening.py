"""What must hold before a run goes live."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from agentrewind._errors import RewindError
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.lock import Busy, WorkspaceLock
from agentrewind._sandbox.sandbox import Sandbox, SandboxGone
from agentrewind._sandbox.workspace import PathName, Workspace, real_path
from agentrewind._store import records
from agentrewind._store.records import RunRow
from agentrewind._store.store import Store
from agentrewind._text import clip, shown

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource, RewindConfig

UNSETTLED = "(unfinished copy)"
"""The workspace of a run until its fork or pull is complete."""
_NAME_LIMIT = 200


class WorkspaceBusy(RewindError):
    pass


def require_name(name: str) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _NAME_LIMIT):
        raise RewindError(f"{clip(repr(name), 80)} cannot name a run. Use 1 to {_NAME_LIMIT} printable characters.")


def workspace_of(run: RunRow) -> Workspace:
    if run.workspace == UNSETTLED:
        raise RewindError(f"The fork or pull that made {run.name} did not finish. Repeat it, into an empty directory.")
    if not (saved := run.settings.get("container")):
        return run.workspace
    if saved.get("remote"):
        raise SandboxGone(f"The run {run.name} is in a sandbox that only {run.settings['harness']} can reach.")
    return Container(saved["id"], saved["paths"], workdir=saved["workdir"], protect=saved["protect"])


def require_safe(workspace: str, store: Path) -> None:
    if Path(real_path("~")).is_relative_to(workspace) or workspace == "/":
        raise RewindError(
            f"{shown(workspace)} cannot be a workspace: a rewind would revert everything in your home "
            "directory. Name the project's directory."
        )
    if store.is_relative_to(workspace) or Path(workspace).is_relative_to(store / "packs"):
        raise RewindError(
            f"The store {shown(store)} overlaps the workspace {shown(workspace)}, so a rewind would overwrite "
            "it. Put the store elsewhere."
        )


def lock_workspace(sandbox: Sandbox, name: str, store: Path) -> WorkspaceLock:
    try:
        return WorkspaceLock([sandbox.name, *sandbox.host_paths], name, str(store))
    except Busy as busy:
        holder = busy.holder
        raise WorkspaceBusy(
            f"The run {holder.run} (process {holder.pid}) is live in {shown(holder.paths[0])}, and two runs "
            "in one directory would rewind each other's work. Wait for it, or use a copy or a git worktree."
        ) from None
    except OSError as error:
        raise RewindError(f"Cannot lock the workspace {shown(sandbox.name)}: {error}.") from error


def enrol(
    store: Store,
    name: str,
    sandbox: Sandbox,
    config: "ConfigSource | None",
    harness: str | None,
    protected: Iterable[PathName],
    moving: bool,
) -> "RewindConfig":
    """Create the run or check that it is this one, and save the settings that later openers rely on."""
    from agentrewind._config import RewindConfig, load_config

    if not isinstance(config, RewindConfig | Mapping | str | os.PathLike | None):
        raise RewindError(f"`config` must be a RewindConfig, a mapping or a YAML file, not {clip(repr(config), 80)}.")
    given = None if config is None else load_config(config)
    workspace = sandbox.name
    with store.using(), store.commit():
        if sandbox.is_local and not os.path.isdir(workspace) and not records.runs(store.db, "name = ?", name):
            raise RewindError(f"The workspace {shown(workspace)} is not a directory. Create it first.")
        records.create_run(store.db, name, workspace)
        (row,) = records.runs(store.db, "name = ?", name)
        if row.workspace != workspace and not moving:
            movable = sandbox.settings and row.settings.get("container")
            raise RewindError(
                f"The run {name} belongs to the workspace {shown(row.workspace)}, not {shown(workspace)}. "
                + ("Choose another name, or use `agentrewind move`." if movable else "Choose another name.")
            )
        if harness and row.settings.get("harness") not in (None, harness):
            raise RewindError(f"The run {name} was made by {row.settings['harness']}, so {harness} cannot resume it.")
        for other in records.runs(store.db, "workspace = ? AND id != ?", os.fsencode(workspace), row.id):
            if other.cursor.restoring:
                raise RewindError(
                    f"The run {other.name} was interrupted while rewinding this workspace. "
                    f"`agentrewind checkpoint {other.name}` completes that."
                )
        chosen = given or load_config(row.settings.get("config", {}))
        settings: dict[str, object] = {
            "config": chosen.model_dump(mode="json", exclude_defaults=True),
            "harness": harness or row.settings.get("harness"),
            "protected": sorted({*row.settings.get("protected", ()), *map(real_path, protected)}),
        }
        if sandbox.settings and not moving:
            settings["container"] = sandbox.settings
        records.save_settings(store.db, row.id, row.settings | settings)
    return chosen
