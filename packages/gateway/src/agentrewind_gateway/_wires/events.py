"""Cuts a stream of bytes into server-sent events."""

import json
import re
from contextlib import suppress

from agentrewind_gateway._wires.wire import Event

_END = re.compile(rb"\r?\n\r?\n")
_DATA = re.compile(rb"^data: ?(.*?)\r?$", re.MULTILINE)


class Events:
    """It keeps each event's own bytes, which the libraries for this do not."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[Event]:
        start = max(len(self._rest) - 3, 0)
        self._rest += data
        if not _END.search(self._rest, start):
            return []
        *whole, rest = _END.split(bytes(self._rest))
        self._rest = bytearray(rest)
        return [_event(each) for each in whole if each]

    def close(self) -> list[Event]:
        """Some servers leave out the last blank line."""
        return self.feed(b"\n\n")


def _event(raw: bytes) -> Event:
    data = None
    with suppress(ValueError):
        data = json.loads(b"\n".join(_DATA.findall(raw)))
    return Event(raw + b"\n\n", data if isinstance(data, dict) else None)
