"""What a forked child must not keep open, or a lock or a connection would outlive a parent that is killed."""

import os
from typing import Protocol
from weakref import WeakSet


class _Closable(Protocol):
    def close(self) -> None: ...


_open: WeakSet[_Closable] = WeakSet()


def closed_in_forks[T: _Closable](file: T) -> T:
    _open.add(file)
    return file


def _close_inherited() -> None:
    for file in list(_open):
        file.close()


os.register_at_fork(after_in_child=_close_inherited)
