"""Which run a conversation is, and what in its workspace belongs to OpenHands."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

from openhands.sdk import LocalConversation
from openhands.sdk.utils import sanitized_env

from agentrewind import RewindConfig
from agentrewind.adapter import Recovery, load_config
from agentrewind.docker import Container
from agentrewind_openhands import _internals

NAME = "agentrewind"
"""Of the registered tool, the plugin, its MCP server and the key in `agent_state`."""


@dataclass(frozen=True)
class Settings:
    config: RewindConfig
    store: str | None = None
    container: str | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any]) -> Self:
        return cls(RewindConfig(**params.get("config", {})), params.get("store"), params.get("container"))

    @classmethod
    def for_plugin(cls) -> Self:
        return cls(load_config(os.environ.get("AGENTREWIND_CONFIG") or {}))

    def to_params(self) -> dict[str, Any]:
        """As JSON, which is how an agent reaches a server and is saved."""
        config = self.config.model_dump(mode="json", exclude_defaults=True)
        params = {"config": config, "store": self.store, "container": self.container}
        return {key: value for key, value in params.items() if value is not None}

    def open(self, conversation: LocalConversation) -> Recovery:
        workspace = workspace_of(conversation)
        return Recovery(
            run_name(conversation),
            workspace if self.container is None else Container(self.container),
            harness="OpenHands",
            store=self.store,
            config=self.config,
            protected=[os.path.abspath(path) for path in _own_files(conversation, Path(workspace))],
            # Checks run the agent's code, so they get no more of the server's keys than its terminal does.
            withheld=os.environ.keys() - sanitized_env().keys(),
        )


def workspace_of(conversation: LocalConversation) -> str:
    return os.path.realpath(conversation.workspace.working_dir)


def run_name(conversation: LocalConversation) -> str:
    """A program may give the same id to its conversation in every project."""
    digest = sha256(ascii([workspace_of(conversation), conversation.id.hex]).encode()).hexdigest()
    return f"openhands-{conversation.id.hex[:8]}-{digest[:6]}"


def _own_files(conversation: LocalConversation, workspace: Path) -> Iterator[Path]:
    if directory := conversation.state.persistence_dir:
        # Other conversations are saved beside this one.
        shared = Path(directory).resolve().parent
        yield shared if workspace in shared.parents else Path(directory)
    if root := _internals.file_store_root(conversation):
        yield Path(root)
    if "openhands.agent_server.api" in sys.modules:
        yield sys.modules["openhands.agent_server.config"].get_default_config().bash_events_dir
