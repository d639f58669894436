"""Blocking work in async code, and a context manager for `with` and `async with` alike."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import copy_context
from typing import Any


async def in_thread[**P, T](function: Callable[P, T], /, *args: P.args, **options: P.kwargs) -> T:
    """As `asyncio.to_thread`, but in a thread of its own.

    A check can take minutes, and a call to a sandbox may itself need the default executor, which has few workers.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    context, worker = copy_context(), ThreadPoolExecutor(1, "agentrewind")
    done = asyncio.get_running_loop().run_in_executor(worker, lambda: context.run(function, *args, **options))
    worker.shutdown(wait=False)
    return await done


class Scope[T]:
    """`begin` and `end` may block, so under `async with` they run in a thread. `around` must not, and stays here."""

    def __init__(
        self,
        begin: Callable[[], T],
        end: Callable[[BaseException | None], None] | None = None,
        around: AbstractContextManager[object] | None = None,
    ) -> None:
        self._begin, self._end = begin, end
        self._around = around or nullcontext()

    def __enter__(self) -> T:
        with ExitStack() as stack:
            stack.enter_context(self._around)
            value = self._begin()
            stack.pop_all()
        return value

    def __exit__(self, *raised: Any) -> None:
        self._around.__exit__(*raised)
        if self._end:
            self._end(raised[1])

    async def __aenter__(self) -> T:
        import asyncio

        with ExitStack() as stack:
            stack.enter_context(self._around)
            beginning = asyncio.ensure_future(in_thread(self._begin))
            try:
                value = await asyncio.shield(beginning)
            except asyncio.CancelledError as error:
                # Its thread goes on regardless, and what it begins must end.
                await asyncio.wait([beginning])
                if self._end and not beginning.exception():
                    await in_thread(self._end, error)
                raise
            stack.pop_all()
        return value

    async def __aexit__(self, *raised: Any) -> None:
        self._around.__exit__(*raised)
        if self._end:
            await in_thread(self._end, raised[1])
