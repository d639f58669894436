"""SWE-agent's history, and its trajectory, which keeps every step."""

import re
from typing import TypedDict

from sweagent.types import StepOutput

from agentrewind.adapter import Context, Message, printable
from agentrewind_sweagent._conversation import Conversation, Entry, new_id
from agentrewind_sweagent._opening import KEY

_ABANDONED = "[Abandoned by a rewind] "
# The history holds a picture as Markdown, which the processor `image_parsing` turns into one for each request.
_PICTURE = re.compile(r"!\[[^\]\n]*\]\(data:image/\w+;base64,[\w+/=]+\)")


class _Claim(TypedDict):
    message: str
    """The id of the message with which a step of the trajectory stands or falls."""
    abandoned: bool


class History(Conversation):
    name = "SWE-agent"

    @property
    def entries(self) -> list[Entry]:
        return self.agent.history  # type: ignore[no-any-return]

    def describe(self, entry: Entry) -> Message:
        text, pictures = _PICTURE.sub("", text_of(entry)), _PICTURE.findall(text_of(entry))
        return Message(new_id(), "system" if entry["role"] == "system" else "note", text, attachments=pictures)

    def user_entry(self, text: str) -> Entry:
        # Not an observation, which history processors elide.
        return {"role": "user", "content": text, "agent": self.agent.name, "message_type": "user"}

    def add_note(self, note: Message) -> None:
        self.agent.logger.info("%s", printable(note.text), extra={"highlighter": None})
        self.entries.append(self.record(self.user_entry("\n\n".join([note.text, *note.attachments])), note))
        # If the sandbox dies, SWE-agent submits the diff in the last step's state, which must not be an abandoned one.
        step = StepOutput(thought="AgentRewind", observation=note.text, state=self.state.tools)
        self.agent.add_step_to_trajectory(step)
        self.claim_steps()

    def claim_steps(self) -> None:
        """Ties the new steps of the trajectory to the last message."""
        last = self.message_of(self.entries[-1]).id
        for step in reversed(self.agent.trajectory):
            if KEY in step["extra_info"]:
                break
            step["extra_info"] = step["extra_info"] | {KEY: _Claim(message=last, abandoned=False)}

    def restore(self, context: Context) -> None:
        super().restore(context)
        standing = {message.id for message in context.transcript}
        for step in self.agent.trajectory:
            claim: _Claim | None = step["extra_info"].get(KEY)
            if claim:
                claim["abandoned"] = claim["message"] not in standing
                # The inspectors show no extra info.
                step["thought"] = _ABANDONED * claim["abandoned"] + step["thought"].removeprefix(_ABANDONED)


def text_of(entry: Entry) -> str:
    content = entry["content"] or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
