"""Serves the classes of this package over standard input and output, until the other end goes."""

import os
import pickle
import shutil
import signal
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

LENGTH = struct.Struct(">Q")
PROTOCOL = 4


class Stream:
    """Stands for an argument whose items follow, each in a message of its own, and then None."""


class Server:
    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        # So that nothing which a child reads or prints can disturb the messages.
        os.dup2(2, 1)
        os.close(0)
        os.open(os.devnull, os.O_RDONLY)
        self._objects: dict[int, Any] = {}

    def serve(self, borrowed: str) -> None:
        """`borrowed` is a directory that holds this interpreter only so that it could start."""
        if borrowed:
            shutil.rmtree(borrowed)
        # `pkill python` is meant for the agent's own programs. A handler, unlike ignoring, is not inherited.
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)
        try:
            self._send((True, None))
            while True:
                self._send(self._call(*self._receive()))
        except (EOFError, BrokenPipeError):
            pass
        finally:
            for each in self._objects.values():
                with suppress(Exception):
                    each.close()

    def _call(self, key: int, target: Any, arguments: "list[Any]", options: "dict[str, Any]") -> "tuple[bool, Any]":
        """`target` is the name of a method, or a class to make the object `key` from."""
        items = self._items() if Stream in arguments else iter(())
        try:
            arguments = [items if each is Stream else each for each in arguments]
            if not isinstance(target, str):
                self._objects[key] = target(*arguments, **options)
                return True, None
            owner = self._objects.pop(key) if target == "close" else self._objects[key]
            return True, getattr(owner, target)(*arguments, **options)
        except EOFError:
            raise
        except Exception as error:
            return False, error
        finally:
            for _ in items:
                pass

    def _items(self) -> "Iterator[Any]":
        return iter(self._receive, None)

    def _receive(self) -> Any:
        head = self._input.read(LENGTH.size)
        size = LENGTH.unpack(head)[0] if len(head) == LENGTH.size else -1
        body = self._input.read(max(size, 0))
        if len(body) != size:
            raise EOFError
        return pickle.loads(body)

    def _send(self, message: "tuple[bool, Any]") -> None:
        body = pickle.dumps(message, PROTOCOL)
        self._output.write(LENGTH.pack(len(body)) + body)
        self._output.flush()
