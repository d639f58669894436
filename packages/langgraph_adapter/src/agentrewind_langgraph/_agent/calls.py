"""Makes one request to the model: waits out whatever may pass, and counts the tokens."""

import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import httpx
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from pydantic import ValidationError

from agentrewind.adapter import clip
from agentrewind.endpoints import Backoff, Failure
from agentrewind_langgraph._agent import replies, shaping
from agentrewind_langgraph._agent.display import say
from agentrewind_langgraph._agent.providers import CHAT, PROVIDERS, Model

_PATIENCE = 3_600
_SHORT_PATIENCE = 5
"""For what is more likely a mistake than an outage: an address that has never answered, or a reply of no known form."""


class ContextFull(Exception):
    """The request is too long for the model. The message has the endpoint's words for that."""


class Unusable(Exception):
    """The reply cannot be acted on. The message says why, in words for the model."""


class _Unreadable(Failure):
    """The client failed on something other than the network."""


@dataclass
class Tokens:
    uncached: int = 0
    cached: int = 0
    output: int = 0

    def add(self, reply: AIMessage) -> None:
        if usage := reply.usage_metadata:
            details = usage.get("input_token_details", {})
            # OpenAI's service tiers each have a name of their own for it.
            cached = sum(int(str(count or 0)) for name, count in details.items() if name.endswith("cache_read"))
            self.uncached += usage["input_tokens"] - cached
            self.cached += cached
            self.output += usage["output_tokens"]

    def __str__(self) -> str:
        return f"Tokens: {self.uncached:,} input, {self.cached:,} cached input, {self.output:,} output."


class Caller:
    def __init__(self, model: Model, stop: threading.Event) -> None:
        self.model = model
        self.tokens = Tokens()
        self._stop = stop
        self._has_answered = False
        self._last_cut: tuple[int, int] | None = None
        """The input and total tokens of the last reply, if it was cut off."""

    def ask(self, send: Callable[[], AIMessage], fault_of: Callable[[AIMessage], str | None]) -> AIMessage:
        """Raises ContextFull, Unusable or Failure."""
        reply = self._wait_for(send)
        self._has_answered = True
        self.tokens.add(reply)
        fault = fault_of(reply)
        if self._ran_out_of_room(reply, fault):
            raise ContextFull("A reply ran into the end of the context.")
        if fault:
            raise Unusable(fault)
        return reply

    def explain(self, failure: Failure) -> str:
        model = self.model
        cause = str(failure).replace(model.key, "[the key]") if len(model.key) > 3 else str(failure)
        if isinstance(failure, _Unreadable):
            return f"The model {model} gave no reply that could be read ({clip(cause, 300)})."
        if failure.status is None:
            return f"Cannot reach the model at {model.url} ({clip(cause, 200)})."
        if failure.status == 401 or "API_KEY_INVALID" in failure.text:
            state = "was refused" if model.key else "is not set, and a key is needed"
            return f"{model.key_variable} {state} at {model.url}."
        text, prefix = f"The model {model} failed: {clip(cause, 400)}", model.name.partition(":")[0]
        if model.provider is CHAT and not failure.may_pass:
            if prefix in PROVIDERS:
                text += f" That endpoint was asked as Chat Completions. Did you mean --provider {prefix}?"
            elif "/responses" in failure.text:
                text += " For the Responses API, pass --provider openai."
        return text

    def _wait_for(self, send: Callable[[], AIMessage]) -> AIMessage:
        backoff = Backoff()
        while True:
            try:
                return send()
            except (ValidationError, OutputParserException) as error:
                # The client could not make a message of the reply, as when a call's arguments are a list.
                raise Unusable(replies.MALFORMED) from error
            except Exception as error:
                failure = _failure(error)
            if failure.is_context_full:
                raise ContextFull(self.explain(failure))
            if failure.is_bad_tool_call:
                raise Unusable(replies.MALFORMED)
            self._has_answered |= failure.status is not None
            is_outage = self._has_answered and not isinstance(failure, _Unreadable)
            wait = backoff.after(failure, _PATIENCE if is_outage else _SHORT_PATIENCE)
            # Some servers report a conversation that their template refuses as an error of their own.
            if wait is None or shaping.remedy_for(failure):
                raise failure
            say(f"{self.explain(failure)} Trying again in {max(wait, 1):.0f} s.")
            if self._stop.wait(wait):
                raise KeyboardInterrupt

    def _ran_out_of_room(self, reply: AIMessage, fault: str | None) -> bool:
        """Many servers call it the output limit. A longer request that is cut at the same total shows otherwise."""
        usage, before = reply.usage_metadata, self._last_cut
        now = self._last_cut = (
            (usage["input_tokens"], usage["total_tokens"]) if usage and fault == replies.CUT_OFF else None
        )
        if now and before and now[0] > before[0] and now[1] == before[1]:
            return True
        return replies.ending(reply) in ("model_context_window_exceeded", "model_length")


def _failure(error: Exception) -> Failure:
    """Each client has errors of its own, and behind all of them is the response that its HTTP library got."""
    chain = list(_causes(error))
    for each in chain:
        response = getattr(each, "response", None)
        if response is not None and hasattr(response, "status_code") and response.status_code >= 300:
            return Failure(response.text, response.status_code, response.headers)
    # OpenRouter and the Responses API can put an error in the body of a success.
    reported = error.args[0] if isinstance(error, ValueError) and error.args else None
    if isinstance(reported, dict) or hasattr(reported, "code"):
        code = reported.get("code") if isinstance(reported, dict) else getattr(reported, "code", None)
        passing = re.search("server_error|rate_limit|overloaded|unavailable|timeout", str(reported), re.IGNORECASE)
        return Failure(str(reported), code if isinstance(code, int) else 500 if passing else 400)
    if any(isinstance(each, httpx.RequestError | OSError) or _is_transient(each) for each in chain):
        return Failure(str(chain[-1]) or type(chain[-1]).__name__)
    return _Unreadable(repr(error))


def _is_transient(error: BaseException) -> bool:
    """LangChain's `ModelError` says so, in the versions that have it."""
    return getattr(error, "is_retryable", False) is True


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
