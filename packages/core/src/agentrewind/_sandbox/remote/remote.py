"""Says how to run a command on another machine, and how much of it to cover. Making one contacts nothing."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote

from agentrewind._sandbox.paths import absolute

type Execute = Callable[[str, Mapping[str, str] | None], str]
type Upload = Callable[[bytes, str], None]
type Download = Callable[[str], bytes]


class Remote:
    """`execute(script, variables)` runs a script in /bin/sh and returns its output, or raises if it failed.

    The script gets those variables, or the agent's if they are None. `workdir` and `paths` are covered. `is_here` says
    that the machine is this one, so that `workdir` is locked and guarded like a local workspace. `upload(data, path)`
    writes a file there as the user that runs the scripts. With it, large data does not travel in variables.

    `protect` names paths to leave alone. `as_root` is the same machine reached as root, for an agent that is another
    user. Files and processes are then saved and restored through it, and only the agent's commands use `execute`.

    `download(path)` reads a file there. It says that the provider may cap a command's size and its output.
    `get_id()` gives the provider's name for the machine, at no cost. When it changes, the run's files follow.
    """

    def __init__(
        self,
        execute: Execute,
        workdir: str,
        paths: Iterable[str] = (),
        *,
        get_id: Callable[[], str] | None = None,
        is_here: bool = False,
        upload: Upload | None = None,
        download: Download | None = None,
        protect: Iterable[str] = (),
        as_root: "Remote | None" = None,
    ) -> None:
        self.execute, self.upload, self.download = execute, upload, download
        (self.workdir,) = absolute(workdir, "workdir")
        self.paths = absolute(paths, "paths")
        self.protect = absolute(protect, "protect")
        self.is_here, self.as_root = is_here, as_root
        self.get_id = get_id
        # Made up, since two cloud sandboxes can agree on every fact about themselves.
        self._made_up = uuid.uuid4().hex[:12]

    @property
    def name(self) -> str:
        return f"remote:{quote(self.get_id(), safe='')}:{self.workdir}" if self.get_id else f"remote:{self._made_up}"
