"""Under `arun`, the core blocks and so works in a thread, while the conversation's lock belongs to the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import ContextVar, copy_context

_waiting_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("agentrewind_loop", default=None)


async def in_thread[T](worker: Executor, work: Callable[[], T]) -> T:
    """A cancellation waits for it, as a rewind must not go on behind a conversation that has stopped."""
    loop, context = asyncio.get_running_loop(), copy_context()
    context.run(_waiting_loop.set, loop)
    task, cancelled = loop.run_in_executor(worker, context.run, work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    result = task.result()
    if cancelled:
        raise cancelled
    return result


def on_loop[T](work: Callable[[], T]) -> T:
    """Hands work back from `in_thread`. Anywhere else, it is done on the spot."""

    async def run() -> T:
        return work()

    loop = _waiting_loop.get()
    if not loop:
        return work()
    context = copy_context()
    context.run(_waiting_loop.set, None)
    return context.run(asyncio.run_coroutine_threadsafe, run(), loop).result()
