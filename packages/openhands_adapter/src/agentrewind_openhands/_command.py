"""`/rewind N lesson`, as a person types it into a conversation."""

import re
import uuid
from typing import NamedTuple

from openhands.sdk.event import Event, MessageEvent
from openhands.sdk.llm import content_to_str

USAGE = "Send `/rewind N lesson` to go back to checkpoint N, or `/rewind` to list them. The lesson is optional."

# OpenHands offers a plugin's command under the plugin's name.
_COMMAND = re.compile(r"\s*/(?:agentrewind:)?rewind(?:\s+(.*))?", re.DOTALL | re.IGNORECASE)
_ARGUMENTS = re.compile(r"#?([0-9]{1,9})(?:[:,.]?(?:\s+(.*))?)", re.DOTALL)


class Command(NamedTuple):
    event: MessageEvent
    arguments: str

    @property
    def answer_id(self) -> str:
        """Of the event that answers it. Once that is in the log, no process carries the command out again."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, f"agentrewind:{self.event.id}"))

    def request(self) -> tuple[int, str | None] | None:
        match = _ARGUMENTS.fullmatch(self.arguments)
        return match and (int(match[1]), match[2])


def parse(event: Event) -> Command | None:
    if not isinstance(event, MessageEvent) or event.source != "user":
        return None
    match = _COMMAND.fullmatch("\n".join(content_to_str(event.llm_message.content)))
    return match and Command(event, (match[1] or "").strip())
