"""Where probes run: somewhere that takes on the files of one checkpoint after another, at the workspace's path."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from agentrewind._environment.processes.probe_commands import Commands
from agentrewind._run.history import History
from agentrewind._sandbox.guest.command import Finished


class Place(ABC):
    """It starts with the files of the present."""

    history: History
    directory: str
    """Where this process finds the files, if it can."""
    present: int | None
    """The checkpoint that has the files of the present, if one does."""
    notes: list[str]
    """What the user should know of the probes. It is complete once the place is closed."""
    _commands: Commands

    @abstractmethod
    def go_to(self, checkpoint: int) -> None: ...

    def doubts(self) -> list[str]:
        """How the files that the commands have found were not those of the checkpoints."""
        return []

    def quirks(self) -> list[str]:
        """Why a command that works in the workspace may never pass here."""
        return ["Each probe starts a fresh bash at the top of the workspace, so the command must activate any venv."]

    def execute(self, script: str, timeout: float, stopped: Callable[[], bool] = bool) -> Finished:
        return self._launched(lambda: self._commands.execute(script, timeout, stopped))

    def attached(self, script: str) -> int:
        return self._launched(lambda: self._commands.attached(script))

    def _launched[T](self, command: Callable[[], T]) -> T:
        return command()
