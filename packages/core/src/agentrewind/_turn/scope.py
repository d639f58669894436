"""A context manager for `with` and `async with` alike."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any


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
            beginning = asyncio.ensure_future(asyncio.to_thread(self._begin))
            try:
                value = await asyncio.shield(beginning)
            except asyncio.CancelledError as error:
                # Its thread goes on regardless, and what it begins must end.
                await asyncio.wait([beginning])
                if self._end and not beginning.exception():
                    await asyncio.to_thread(self._end, error)
                raise
            stack.pop_all()
        return value

    async def __aexit__(self, *raised: Any) -> None:
        import asyncio

        self._around.__exit__(*raised)
        if self._end:
            await asyncio.to_thread(self._end, raised[1])
