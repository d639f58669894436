"""Shortens a conversation that no longer fits the model's context.

All steps become text in one note. Kept as messages, their reasoning would be bound to a prefix that is gone.
"""

import json
from collections.abc import Callable, Sequence

from langchain_core.messages import AnyMessage, HumanMessage

from agentrewind.adapter import Message
from agentrewind.endpoints import UNUSABLE_IN_A_ROW
from agentrewind_langgraph import note, transcript
from agentrewind_langgraph._agent.calls import ContextFull, Unusable

_RECENT_SHARE, _RECENT_LIMIT = 0.15, 24_000
_SMALLEST_PIECE = 500
"""In characters, as are the two above: only the endpoint can count its tokens."""
_REQUEST = """\
A coding agent's conversation has outgrown its context. Write the notes from which it will go on: what it has done and \
found, which files it changed, what failed and why, what it did outside the workspace, and what is left. Keep exact \
names, commands and errors where they matter. Leave out numbered lessons and text inside <user> tags, which \
are kept apart. Use at most {words} words, and reply with the notes alone.

<notes_so_far>
{notes}
</notes_so_far>

<conversation>
{piece}
</conversation>"""


def shorten(messages: Sequence[AnyMessage], ask: Callable[[list[AnyMessage]], str]) -> list[AnyMessage]:
    """The user's own messages, then one note. Raises ContextFull if that would be no shorter."""
    read = transcript(messages)
    kept = [each.original for each in read if each.role == "user"]
    if len(kept) == len(messages):
        raise ContextFull
    older, recent = [_rendered(each) for each in read], list[str]()
    room = min(sum(map(len, older)) * _RECENT_SHARE, _RECENT_LIMIT)
    while (room := room - len(older[-1])) > 0:
        recent.insert(0, older.pop())
    text = (
        "The context was full, so the conversation so far was summarized. The files are unchanged, and "
        f"you can still rewind to any checkpoint. Go on from here.\n\n{_notes(older, ask)}"
    )
    return [*kept, note("\n\n".join([text, *["The latest messages were:"] * bool(recent), *recent]))]


def _notes(entries: list[str], ask: Callable[[list[AnyMessage]], str]) -> str:
    """Reads all of the text, in as few pieces as fit."""
    text, notes, unusable = "\n\n".join(entries), "", 0
    size = len(text)
    while text:
        words = min(max(size // 60, 100), 1_500)
        try:
            notes = ask([HumanMessage(_REQUEST.format(words=words, notes=notes, piece=text[:size]))])
            text, unusable = text[size:], 0
        except ContextFull:
            if (size := (min(size, len(text)) + 1) // 2) < _SMALLEST_PIECE:
                raise
        except Unusable:
            if (unusable := unusable + 1) == UNUSABLE_IN_A_ROW:
                raise
            # The request may have left too little room for its reply.
            size = max(size * 2 // 3, _SMALLEST_PIECE)
    return notes.strip()


def _rendered(message: Message) -> str:
    calls = [f"{call.tool}({json.dumps(call.arguments, ensure_ascii=False)})" for call in message.calls]
    return "\n".join(filter(None, [f"[{message.role}]", message.text, *calls]))
