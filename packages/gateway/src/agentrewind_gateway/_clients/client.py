"""An agent of which nothing is known. The known ones refine it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NoReturn

from agentrewind import RewindError
from agentrewind.adapter import Message, ToolCall

type Purpose = Literal["step", "subagent", "compaction", "aside"]
type Provider = Literal["openai", "anthropic"]

TOKEN_HEADER, TOKEN_VARIABLE = "x-agentrewind-token", "AGENTREWIND_GATEWAY_TOKEN"
BASE_URLS: dict[Provider, str] = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
FLAGS: dict[Provider, str] = {"openai": "--upstream", "anthropic": "--anthropic-upstream"}


@dataclass
class Launch:
    """How the command is to be started."""

    command: list[str]
    variables: dict[str, str]
    directory: str | None
    """The workspace, if it is on this machine."""
    redirected: Collection[Provider]
    named: Collection[Provider]
    """Those whose upstream the user gave with a flag."""
    protected: list[str] = field(default_factory=list)
    """The client's own state."""
    mount_points: Sequence[str] = ()
    """The empty directories that its sandbox makes in the workspace while a command runs."""


@dataclass(frozen=True)
class Hints:
    """What a request says of itself."""

    purpose: Purpose | None = None
    session: str | None = None
    subagent: str | None = None
    is_read_only: bool = False
    sandbox: str | None = None


class Client:
    title = "The agent"
    program: str | None = None
    session_header: str | None = None
    helpers: tuple[str, ...] = ()
    """The starts of the names of processes that it keeps for itself, but may start late."""
    state: Sequence[str] = (".aider.chat.history.md", ".aider.input.history", ".aider.llm.history")
    """What it, or an agent that has no class here, keeps in the workspace."""
    note = re.compile(r"\s*(<tool_response>|<returncode>|Observation:|OBSERVATION:)")
    """The start of a user's message that no person wrote."""
    summary: re.Pattern[str] | None = None
    modes: Sequence[re.Pattern[str]] = ()
    """Each finds the messages that tell the model of one of the client's settings. Only the latest holds."""
    rules: re.Pattern[str] | None = None
    """Finds the messages that it sends once, and then counts on."""
    stopping_tools: Collection[str] = ()
    """With these, its model stops a subagent."""
    has_hooks = False
    """Whether it may start a program of the user's when a turn has ended."""
    planning: re.Pattern[str] | None = None
    """Finds the one of those that forbids changes."""

    def prepare(self, launch: Launch, address: str) -> None:
        """Change or refuse the launch. The base URLs are set afterwards. `address` is the gateway's, with no token."""

    def hints(self, headers: Mapping[str, str], tools: Collection[str], last_text: str) -> Hints:
        return Hints()

    def understood(self, message: Message) -> Message:
        """As the run's record should have it."""
        return message._replace(role="note") if message.role == "user" and self.note.match(message.text) else message

    def writes_itself(self, call: ToolCall) -> Sequence[str] | None:
        """The files that the call changes without starting a process. None if that could be any."""
        return None

    def words_a_summary(self, text: str) -> bool:
        return bool(self.summary and self.summary.search(text))

    def wrote_nothing(self, call: ToolCall, result: Message) -> bool:
        """For certain."""
        return False

    def goes_on(self, result: Message) -> bool:
        """Whether the call is still running, though it has this result."""
        return False

    def is_persons_answer(self, call: ToolCall, result: Message) -> bool:
        return False

    def sandbox_command(self, launch: Launch, program: str | None, hints: Hints) -> list[str]:
        """The words that run a command in its sandbox. `program` is the one that sent the request."""
        return []

    def require_redirected(self, launch: Launch, provider: Provider) -> None:
        if provider not in launch.redirected:
            self.refuse("it speaks the format that you gave no upstream for", f"Use {FLAGS[provider]}.")

    def refuse(self, reason: str, remedy: str) -> NoReturn:
        raise RewindError(f"{self.title} would not be protected, as {reason}. {remedy}")


def option_values(command: Sequence[str], *names: str) -> list[str]:
    """In the forms `--name value`, `--name=value` and `-nvalue`."""
    words = command[: command.index("--")] if "--" in command else command
    found = [value for name, value in pairwise(words) if name in names]
    for name in names:
        start = f"{name}=" if name.startswith("--") else name
        found += [
            word.removeprefix(start).removeprefix("=") for word in words if word.startswith(start) and word != name
        ]
    return found
