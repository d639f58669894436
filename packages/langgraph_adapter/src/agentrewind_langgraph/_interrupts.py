"""Finds the calls whose results hold a person's word. What they resumed with may be a secret, and goes no further."""

from collections.abc import Iterator, Sequence
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt

from agentrewind.adapter import ToolCall


def asks_a_person(error: BaseException) -> bool:
    """Whether a tool has paused with a question of its own. A review may end in a plain approval."""
    return isinstance(error, GraphInterrupt) and not all(_is_review(each.value) for each in error.args[0])


def overruled(interrupts: Sequence[Interrupt], resume: Any, calls: Sequence[ToolCall]) -> Iterator[str]:
    """The ids of the calls that `HumanInTheLoopMiddleware`'s reviewer has rejected, edited or answered."""
    for interrupt in interrupts:
        answer = resume.get(interrupt.id, resume) if isinstance(resume, dict) else resume
        match interrupt.value, answer:
            case {"type": "tool_approval", "tool_call_id": str(call_id)}, decision if _overrules(decision):
                yield call_id
            case {"action_requests": [*actions], "review_configs": _}, {"decisions": [*decisions]}:
                # A review of a batch has no ids. It lists some of the calls, in their order.
                remaining = iter(calls)
                for action, decision in zip(actions, decisions, strict=False):
                    # Older versions put an edit in the place of the model's call.
                    edit = decision.get("edited_action") if isinstance(decision, dict) else None
                    forms = [(each["name"], each["args"]) for each in (action, edit) if each]
                    call = next((each for each in remaining if (each.tool, each.arguments) in forms), None)
                    if call and _overrules(decision):
                        yield call.id


def _is_review(value: Any) -> bool:
    return isinstance(value, dict) and (value.get("type") == "tool_approval" or "review_configs" in value)


def _overrules(decision: Any) -> bool:
    return isinstance(decision, dict) and decision.get("type") != "approve"
