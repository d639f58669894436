"""Works out what a request is for, when its client does not say."""

from itertools import pairwise

from agentrewind_gateway import _clients
from agentrewind_gateway._clients.client import Purpose
from agentrewind_gateway._conversation import Conversation
from agentrewind_gateway._placement import Placement
from agentrewind_gateway._request import Request
from agentrewind_gateway._splice import holds_reply

_OPENING = 60
"""A system prompt may have the time in it, but its first words say who the agent is."""


def guess(
    request: Request, placed: Placement | None, head: Conversation | None, last: Request | None, *, is_tool_out: bool
) -> Purpose:
    """`last` is this process's last step."""
    if not head:
        return "step"
    is_in_line = placed and placed.base is head
    if head.has_tools and not request.may_call:
        return "compaction" if is_in_line else "aside"
    if not last:
        return "step"
    if request.is_forced and not placed and request.tools != last.tools:
        return "aside"
    is_same_agent = request.prompt[:_OPENING] == last.prompt[:_OPENING]
    if placed and (is_same_agent or not is_tool_out or holds_reply(head, request)):
        return "step"
    if last.client is not request.client and last.client is not _clients.UNKNOWN:
        return "aside"
    if not request.may_call:
        return "step" if request.has_reply or is_same_agent else "aside"
    return "subagent" if is_tool_out and not _has_second_task(request) else "step"


def _has_second_task(request: Request) -> bool:
    """A subagent gets one. Two show that the user has left a step unfinished, and started afresh."""
    said = (each.content for each in request.items)
    return any(a.role == "assistant" and not a.calls and b.role == "user" for a, b in pairwise(said))
