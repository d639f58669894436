"""The `openhands` command."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentrewind.adapter import Message, ToolCall
from agentrewind_gateway._clients.client import BASE_URLS, FLAGS, Client, Launch, Provider


class OpenHands(Client):
    title = "The OpenHands CLI"
    program = "openhands"
    state = ()

    def prepare(self, launch: Launch, address: str) -> None:
        """LiteLLM follows the base URLs in the environment for two providers, unless it is given one."""
        home = Path(launch.variables.get("OPENHANDS_PERSISTENCE_DIR") or os.path.expanduser("~/.openhands"))
        launch.protected.append(str(home))
        saved: Mapping[str, Any] = {}
        with suppress(OSError, ValueError, TypeError, LookupError):
            saved = dict(json.loads((home / "agent_settings.json").read_bytes())["llm"])
        given = launch.variables if "--override-with-envs" in launch.command else {}
        model = str(given.get("LLM_MODEL") or saved.get("model") or "openai/")
        kind, is_named, _ = model.partition("/")
        if is_named and kind not in BASE_URLS:
            self.refuse(f"its model, {model}, is another provider's", "Use one that starts with openai/ or anthropic/.")
        provider: Provider = "anthropic" if kind.startswith(("anthropic", "claude")) else "openai"
        self.require_redirected(launch, provider)
        if given.get("LLM_BASE_URL") or saved.get("base_url"):
            self.refuse("it has a base URL of its own", f"Take that out, and give it as {FLAGS[provider]}.")

    def is_persons_answer(self, call: ToolCall, result: Message) -> bool:
        return result.text.startswith("Action rejected")
