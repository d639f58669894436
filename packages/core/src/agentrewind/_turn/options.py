"""What a user gives an adapter once, and every later turn is opened with."""

import os

from agentrewind._config import ConfigSource, RewindConfig, load_config
from agentrewind._sandbox.workspace import PathName, absolute_path


def pinned[W](
    workspace: PathName | W, config: ConfigSource | None, store: PathName | None
) -> tuple[str | W, RewindConfig | None, str | None]:
    """With the paths made absolute and the config read, as a tool may change directory or edit that file."""
    if isinstance(workspace, str | os.PathLike):
        workspace = absolute_path(workspace)
    return workspace, None if config is None else load_config(config), absolute_path(store) if store else None
