"""Tells a reply that can be acted on from one that cannot, whichever provider gave it."""

import json
import re

from langchain_core.messages import AIMessage

CUT_OFF = "it was cut off at the output limit"
MALFORMED = "a tool call in it was not valid"

_WHOLE = ("", "stop", "end_turn", "stop_sequence", "completed", "eos", "eos_token")
_WITH_CALLS = ("tool_calls", "tool_use", "function_call")
_AT_THE_LIMIT = re.compile("length|max_(output_)?tokens")
# Some templates open the tag themselves.
_INLINE_THINKING = re.compile(r"\A(\s*<think>.*?(</think>|\Z)|(.*?\n)?</think>)", re.DOTALL)
_CODE_SPAN = re.compile(r"(?<!`)`[^`\n]+`")
# What models write for a call, which reaches us as text when their server could not parse it.
_UNPARSED_CALL = re.compile(
    r"<tool_call>\s*([{<]|\w+\s*(<|\Z)|\Z)|<function=\w|\[TOOL_CALLS\]\s*[\[\w]|<[|\uff5c]+(DSML|tool.calls?)"
    r'|\{\s*"name":\s*"(shell|rewind|list_checkpoints)",\s*"(arguments|parameters)"'
)


def ending(reply: AIMessage) -> str:
    """The provider's word for why the model stopped."""
    said = reply.response_metadata
    incomplete = (said.get("incomplete_details") or {}).get("reason")
    reason = said.get("finish_reason") or said.get("stop_reason") or said.get("done_reason")
    return str(incomplete or reason or "").lower()


def text_of(reply: AIMessage) -> str:
    """Without the thinking that some servers leave in it."""
    return _INLINE_THINKING.sub("", reply.text)


def fault_of_step(reply: AIMessage) -> str | None:
    """Like `fault_of`, for a reply that was offered tools, and would end the run if it calls none."""
    if fault := fault_of(reply):
        return fault
    if not reply.tool_calls and _UNPARSED_CALL.search(_CODE_SPAN.sub("", text_of(reply))):
        return MALFORMED
    return None


def fault_of(reply: AIMessage) -> str | None:
    """Why it is no use, in words for the model."""
    reason = ending(reply)
    if _AT_THE_LIMIT.search(reason):
        return CUT_OFF
    if reply.invalid_tool_calls or "malformed" in reason:
        return MALFORMED
    if reply.response_metadata.get("normalized_finish_reason") == "refusal":
        return "the provider marked it as a refusal"
    if reason not in (*_WHOLE, *_WITH_CALLS):
        return f"the provider stopped it early ({reason})"
    if not reply.tool_calls and reason in _WITH_CALLS:
        return MALFORMED
    if not (reply.tool_calls or text_of(reply).strip()):
        return "it was empty"
    phases = {block.get("phase") for block in reply.content if isinstance(block, dict) and block["type"] == "text"}
    if not reply.tool_calls and phases == {"commentary"}:
        return "it only said what you would do next"
    try:
        json.dumps([reply.content, reply.tool_calls, reply.additional_kwargs], ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        return "it held half of a Unicode character"
    return None
