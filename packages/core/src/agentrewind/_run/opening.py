"""What must hold before a run goes live."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agentrewind._environment.files import exclusions
from agentrewind._errors import NotFound, RewindError, UnfitWorkspace
from agentrewind._json import require_json
from agentrewind._patterns import slip_in
from agentrewind._plugins import warn
from agentrewind._run import identity, images, mirroring
from agentrewind._sandbox.docker.container import Container
from agentrewind._sandbox.lock import Busy, WorkspaceLock
from agentrewind._sandbox.remote.remote import Remote
from agentrewind._sandbox.sandbox import Sandbox, SandboxGone
from agentrewind._sandbox.workspace import PathName, Workspace, real_path
from agentrewind._store import tables
from agentrewind._store.state import RunRow, RunSettings
from agentrewind._store.store import Store
from agentrewind._text import clip, shown

if TYPE_CHECKING:
    from agentrewind._config import ConfigSource, RewindConfig

UNSETTLED = "(unfinished copy)"
"""The workspace of a run until its fork or pull is complete, or a replica has its files."""
_NAME_LIMIT = 200


@dataclass(frozen=True)
class Opener:
    """Who opens a run, and what they tell it."""

    config: "ConfigSource | None" = None
    """None leaves the run the config that it has."""
    harness: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    protected: Iterable[PathName] = ()
    rebinds: bool = False
    """Whether the run is on its way to this workspace, in a fork, a pull or a move."""
    mount_points: Iterable[str] = ()


class WorkspaceBusy(RewindError):
    pass


def require_name(name: str) -> None:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _NAME_LIMIT):
        raise RewindError(f"{clip(repr(name), 80)} cannot name a run. Use 1 to {_NAME_LIMIT} printable characters.")


def require_settled(run: RunRow) -> RunRow:
    if run.workspace == UNSETTLED:
        if run.settings.config.get("replicas"):
            raise RewindError(
                f"This replica does not have the files of {run.name} in place. Its next turn brings them."
            )
        raise RewindError(f"The fork or pull that made {run.name} did not finish. Repeat it, into an empty directory.")
    return run


def workspace_of(run: RunRow) -> Workspace:
    """For someone who names only the run."""
    if not (saved := require_settled(run).settings.container):
        identity.require_same_link(run)
        return run.workspace
    if saved.get("remote"):
        raise SandboxGone(f"The run {run.name} is in a sandbox that only {run.settings.harness} can reach.")
    return Container(saved["id"], saved["paths"], workdir=saved["workdir"], protect=saved["protect"])


def require_safe(workspace: str, store: Path) -> None:
    if Path(real_path("~")).is_relative_to(workspace) or workspace == "/":
        raise UnfitWorkspace(
            f"{shown(workspace)} cannot be a workspace: a rewind would revert everything in your home "
            "directory. Name the project's directory."
        )
    if store.is_relative_to(workspace) or Path(workspace).is_relative_to(store / "packs"):
        raise UnfitWorkspace(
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


def helper_python(opener: Opener, name: str, workspace: Workspace, store: Path) -> str | None:
    """The one key that is needed to reach the sandbox, which comes before the run is opened."""
    if not isinstance(workspace, Container | Remote):
        return None
    if config := loaded(opener.config):
        return config.helper_python
    with suppress(NotFound), closing(Store(store, create=False)) as opened, opened.using():
        for row in tables.runs(opened.db, "name = ?", name):
            return row.settings.config.get("helper_python")
    return None


def given_config(opener: Opener, name: str, sandbox: Sandbox) -> "RewindConfig | None":
    """Judged before anything is saved, as a config that is refused must not stay with the run."""
    if (config := loaded(opener.config)) and config.mirror:
        mirroring.plugin().require_outside(config.mirror, name, sandbox.host_paths)
    return config


def loaded(source: "ConfigSource | None") -> "RewindConfig | None":
    from agentrewind._config import RewindConfig, load_config

    if source is None:
        return None
    if not isinstance(source, RewindConfig | Mapping | str | os.PathLike):
        raise RewindError(f"`config` must be a RewindConfig, a mapping or a YAML file, not {clip(repr(source), 80)}.")
    return load_config(source)


def enrol(
    store: Store,
    name: str,
    sandbox: Sandbox,
    opener: Opener,
    given: "RewindConfig | None",
    named: Workspace | None = None,
) -> "RewindConfig":
    """Create the run or check that it is this one, and save the settings that later openers rely on."""
    from agentrewind._config import load_config

    with store.using(), store.commit():
        if not tables.runs(store.db, "name = ?", name):
            if sandbox.is_local and not os.path.isdir(sandbox.name):
                raise RewindError(f"The workspace {shown(sandbox.name)} is not a directory. Create it first.")
            tables.create_run(store.db, name, sandbox.name)
        (row,) = tables.runs(store.db, "name = ?", name)
        saved = row.settings
        _require_same_run(store, row, sandbox, opener)
        images.recognize(sandbox, saved.container)
        config = given or load_config(saved.config)
        warnings = _judge_exclusions(config.exclude, saved, sandbox)
        if sandbox.is_local:
            # Saved like this, they hold wherever the run goes.
            exclude = exclusions.relative_to_workspace(config.exclude, [sandbox.name, *saved.origins])
            config = config.model_copy(update={"exclude": exclude})
        if sandbox.is_local and not opener.rebinds:
            warnings += filter(None, [identity.require_same_directory(store, row)])
            saved = identity.bound(saved, store, sandbox.name, named)
        settings = replace(
            saved,
            config=config.model_dump(mode="json", exclude_defaults=True),
            protected=tuple(sorted({*saved.protected, *map(real_path, opener.protected)})),
            mount_points=tuple(sorted({*saved.mount_points, *opener.mount_points})),
            container=saved.container if opener.rebinds else sandbox.settings,
            is_unvetted=saved.is_unvetted and not (opener.harness or given),
        )
        if opener.harness:
            require_json(details := dict(opener.details))
            settings = replace(settings, harness=opener.harness, details=details, details_were_pulled=False)
        tables.save_settings(store.db, row.id, settings)
    if sandbox.image and not opener.rebinds:
        with store.using():
            images.hold(store, name, settings.container)
    for warning in warnings:
        warn(name, warning)
    return config.model_copy(update={"services": []}) if settings.is_unvetted else config


def _judge_exclusions(patterns: Iterable[str], saved: RunSettings, sandbox: Sandbox) -> list[str]:
    """Refuses one that cannot mean what was typed. One that the run has already gets a warning, so that it opens."""
    warnings, directories = [], [*exclusions.host_directories(sandbox), *saved.origins]
    for pattern in patterns:
        if slip := slip_in(pattern) or exclusions.misplaced(pattern, directories):
            if pattern not in saved.config.get("exclude", ()):
                raise RewindError(f"`exclude`: {slip}.")
            warnings.append(f"`exclude`: {slip}. Until then, a rewind may delete what it was meant to protect.")
    return warnings


def _require_same_run(store: Store, row: RunRow, sandbox: Sandbox, opener: Opener) -> None:
    name, workspace, settings = row.name, sandbox.name, row.settings
    if row.workspace != workspace and not opener.rebinds:
        movable = (sandbox.settings is None) == (settings.container is None)
        command = identity.move_command(name, workspace) if sandbox.is_local else "agentrewind move"
        raise RewindError(
            f"The run {name} belongs to the workspace {shown(row.workspace)}, not {shown(workspace)}. "
            + (f"Choose another name or, if it has moved, use `{command}`." if movable else "Choose another name.")
        )
    if opener.harness and settings.harness not in (None, opener.harness):
        raise RewindError(f"The run {name} was made by {settings.harness}, so {opener.harness} cannot resume it.")
    for other in tables.runs(store.db, "workspace = ? AND id != ?", os.fsencode(workspace), row.id):
        if other.state.restoring:
            raise RewindError(
                f"The run {other.name} was interrupted while rewinding this workspace. "
                f"`agentrewind checkpoint {other.name}` completes that."
            )
