"""SWE-agent's history, as a session needs it, and its trajectory, which keeps every step."""

from typing import Any

from sweagent.types import StepOutput

from agentrewind.adapter import Message, printable
from agentrewind_sweagent._session import KEY, Entry, Session, new_id

_ABANDONED = "[Abandoned by a rewind] "


class Conversation:
    session: Session

    def __init__(self, agent: Any) -> None:
        self._agent = agent

    @property
    def entries(self) -> list[Entry]:
        entries: list[Entry] = self._agent.history
        return entries

    def new_entry(self, text: str) -> Entry:
        # Not an observation, which history processors elide.
        return {"role": "user", "content": text, "agent": self._agent.name, "message_type": "user"}

    def describe(self, entry: Entry) -> Message:
        return Message(new_id(), "system" if entry["role"] == "system" else "note", text_of(entry))

    def add_note(self, entry: Entry) -> None:
        agent = self._agent
        agent.logger.info("%s", printable(entry["content"]), extra={"highlighter": None})
        agent.history.append(entry)
        # If the sandbox dies, SWE-agent submits the diff in the last step's state, which must not be an abandoned one.
        state = self.session.state["tools"]
        agent.add_step_to_trajectory(StepOutput(thought="AgentRewind", observation=entry["content"], state=state))
        self.claim_steps()

    def claim_steps(self) -> None:
        """Ties the new steps to the last message, with which they stand or fall."""
        last = self.session.context(self.entries[-1:]).transcript[0].id
        for step in reversed(self._agent.trajectory):
            if KEY in step["extra_info"]:
                break
            step["extra_info"] = step["extra_info"] | {KEY: {"message": last, "abandoned": False}}

    def went_back(self, before: list[Entry]) -> None:
        standing = {message.id for message in self.session.context().transcript}
        for step in self._agent.trajectory:
            if (ours := step["extra_info"].get(KEY)) and ours["abandoned"] == (ours["message"] in standing):
                ours["abandoned"] = not ours["abandoned"]
                # The inspectors show no extra info.
                step["thought"] = (
                    _ABANDONED + step["thought"] if ours["abandoned"] else step["thought"][len(_ABANDONED) :]
                )


def text_of(entry: Entry) -> str:
    content = entry["content"] or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
