"""Keeps our blocking work off the event loop, and out of the default executor that the whole server shares."""

import asyncio
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from agentrewind.adapter import in_thread

__all__ = ["BlockingCallbacks", "in_thread"]


class BlockingCallbacks(BaseCallbackHandler):
    """Its `on_` methods may block. On the invocation's event loop LangChain sees coroutines, which use `in_thread`."""

    raise_error = True
    ignore_chain = True
    run_inline = True

    def __init__(self, event_loop: asyncio.AbstractEventLoop | None) -> None:
        self._event_loop = event_loop

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        is_ours = name.startswith("on_") and getattr(type(self), name) is not getattr(BaseCallbackHandler, name, None)
        return partial(in_thread, found) if is_ours and _is_running_here(self._event_loop) else found


def _is_running_here(event_loop: asyncio.AbstractEventLoop | None) -> bool:
    try:
        return asyncio.get_running_loop() is event_loop
    except RuntimeError:
        return False
