"""Calls the real model, and waits out an outage."""

import json
import re
import threading
import time
from typing import Any

import httpx

from agentrewind.adapter import clip
from agentrewind_bench._episode.meter import Meter
from agentrewind_bench._episode.settings import Endpoint
from agentrewind_bench._errors import InfrastructureError

type Json = dict[str, Any]

_SECONDS_FOR_A_REPLY, _LONGEST_WAIT = 900, 30
_PASSING = (408, 409, 429)
# Each provider has its own words for it.
_TOO_LONG = re.compile(
    r"context.(length|window|size)|(prompt|input) (is too long|length)|input tokens?\b.*exceed|token limit"
    r"|max_new_tokens|maximum.*tokens.*messages",
    re.IGNORECASE,
)


class ContextFull(Exception):
    """The conversation has outgrown the model, which is the strategy's doing and no outage."""


class BadToolCall(Exception):
    """The endpoint would not pass on what its model wrote."""


class Model:
    def __init__(self, endpoint: Endpoint, meter: Meter) -> None:
        self._endpoint, self._meter = endpoint, meter
        headers = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        self._client = httpx.Client(base_url=endpoint.url, headers=headers, timeout=_SECONDS_FOR_A_REPLY)
        self._closed = threading.Event()

    def complete(self, request: Json) -> Json:
        deadline, wait = None, 0.5
        while True:
            started = time.monotonic()
            if isinstance(reply := self._attempt(request), dict):
                self._meter.count(request, reply, time.monotonic() - started)
                return reply
            deadline = deadline or time.monotonic() + self._endpoint.patience
            if time.monotonic() + wait > deadline or self._closed.wait(wait):
                raise self._failure(request, reply)
            wait = min(wait * 2, _LONGEST_WAIT)

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _attempt(self, request: Json) -> Json | str:
        """The reply, or a failure that may pass."""
        try:
            response = self._client.post("chat/completions", json=request)
        except httpx.HTTPError as error:
            return f"it cannot be reached ({error or type(error).__name__})"
        cause = f"{response.status_code} {response.text}"
        if response.is_server_error or response.status_code in _PASSING:
            return cause
        if response.is_client_error and "tool_use_failed" in response.text:
            raise BadToolCall
        if response.status_code == 413 or (response.is_client_error and _TOO_LONG.search(response.text)):
            raise ContextFull
        if not response.is_success:
            raise self._failure(request, cause)
        try:
            # Without lone surrogates, which no harness can encode.
            reply: Json = json.loads(json.dumps(response.json(), ensure_ascii=False).encode(errors="replace"))
            return reply if isinstance(reply["choices"][0]["message"], dict) else cause
        except (ValueError, LookupError, TypeError):
            return f"its reply holds no message ({response.text})"

    def _failure(self, request: Json, cause: str) -> InfrastructureError:
        if self._endpoint.key:
            cause = cause.replace(self._endpoint.key, "[the key]")
        address = self._client.base_url.copy_with(userinfo=b"", query=None)
        return InfrastructureError(f"The model {request['model']} at {address} failed: {clip(cause, 300)}")
