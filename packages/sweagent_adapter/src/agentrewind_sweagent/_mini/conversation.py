"""mini's messages, as a session needs them."""

from itertools import takewhile
from typing import Any

from minisweagent.models.utils.content_string import get_content_string

from agentrewind.adapter import Message
from agentrewind_sweagent._session import Entry, new_id


class Conversation:
    def __init__(self, agent: Any) -> None:
        self.abandoned: list[dict[str, Any]] = []
        self.inherited: list[Entry] | None = None
        """Those of the trajectory that is resumed, until the store has said which of them stand."""
        self._agent = agent

    @property
    def entries(self) -> list[Entry]:
        entries: list[Entry] = self._agent.messages
        return entries

    def new_entry(self, text: str) -> Entry:
        # Not the model's `format_message`, which would turn a tag in a lesson into an image.
        return {"role": "user", "content": text}

    def describe(self, entry: Entry) -> Message:
        text, role = get_content_string(entry), entry.get("role", "assistant")
        if role in ("system", "assistant"):
            return Message(new_id(), role, text)
        by_person = str(entry.get("extra", {}).get("interrupt_type")).startswith("User")
        return Message(new_id(), "user" if by_person else "note", text)

    def add_note(self, entry: Entry) -> None:
        self._agent.add_messages(entry)

    def went_back(self, before: list[Entry]) -> None:
        before, self.inherited = before if self.inherited is None else self.inherited, None
        shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(before, self.entries, strict=False))))
        if left := [entry for entry in before[shared:] if entry.get("role") != "exit"]:
            self.abandoned.append({"after": shared, "messages": left})
