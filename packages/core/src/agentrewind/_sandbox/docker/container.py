"""Names a container, and says how much of it to cover. Making one contacts nothing."""

from collections.abc import Iterable

from agentrewind._errors import RewindError
from agentrewind._sandbox.paths import absolute
from agentrewind._text import clip


class Container:
    """A running container, restored in place.

    `paths` are covered, and so is the mount that holds `workdir`, which defaults to the container's own. Other
    mounts are covered only if listed. `protect` names paths to leave alone, such as a harness's server.
    """

    def __init__(
        self,
        name_or_id: str,
        paths: Iterable[str] = ("/",),
        *,
        workdir: str | None = None,
        protect: Iterable[str] = (),
    ) -> None:
        if not (isinstance(name_or_id, str) and name_or_id.strip()):
            raise RewindError(f"{clip(repr(name_or_id), 80)} is not a container's name or id.")
        self.name_or_id = name_or_id.strip()
        self.paths = absolute(paths, "paths")
        self.workdir = None if workdir is None else absolute(workdir, "workdir")[0]
        self.protect = absolute(protect, "protect")

    def __repr__(self) -> str:
        return f"Container({self.name_or_id!r}, paths={self.paths!r})"
