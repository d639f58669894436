"""Which replica may work on a run: a numbered chain of claims, each of which only one writer can create.

Taking, renewing and releasing all create the next one. No clocks are compared. The holder counts from before it asked
for its claim, and a successor from after it saw it, so the holder's time is always up first.
"""

import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from typing import Annotated

import msgspec

from agentrewind._config import LONGEST_CLAIM
from agentrewind._errors import RewindError
from agentrewind._mirror.bucket import Bucket
from agentrewind._mirror.errors import ClaimLost, Unsound
from agentrewind._text import clip, printable

_FOLDER = "claims"
_LARGEST = 4096
_RENEWALS = 5
"""In the time that a claim lasts."""
_TRUSTED = 0.8
"""The share of that time for which its holder relies on it, as clocks also differ in pace."""
_TRIES = 3
_MOST_SECONDS_BETWEEN_LOOKS = 1.0


class _Entry(msgspec.Struct, frozen=True):
    holder: str
    where: str
    seconds: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_CLAIM)]
    """How long it lasts. 0 releases the run."""


class Claim:
    def __init__(self, bucket: Bucket, seconds: float, hint: int) -> None:
        """Takes it, once the last one has been released or has expired. `hint` is a number that was seen before."""
        self._bucket, self._seconds = bucket, seconds
        self._holder, self._where = secrets.token_hex(16), f"process {os.getpid()} on {socket.gethostname()}"
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._is_lost = False
        self._since = (0.0, 0.0)
        self.number = self._last_number(hint)
        if self.number:
            self._outlast(self._read(self.number))
        if not self._append(seconds):
            raise self._busy(self._read(self.number + 1))
        threading.Thread(target=self._keep, name="agentrewind-claim", daemon=True).start()

    @property
    def is_held(self) -> bool:
        """As far as is known without asking."""
        # The first clock stands still while the machine sleeps, and the second can be set back.
        age = max(time.monotonic() - self._since[0], time.time() - self._since[1])
        return not (self._is_lost or self._ended.is_set()) and age < self._seconds * _TRUSTED

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def require(self) -> None:
        """One that has run out can still be renewed, if nobody has taken it."""
        name = self._bucket.name
        # A renewal that is slow to be answered may have run out again.
        for _ in range(_TRIES):
            if self.is_held:
                return
            try:
                self._renew()
            except RewindError as error:
                raise ClaimLost(f"The claim on {name} has run out, so this turn stops here. {error}") from None
        if not self.is_held:
            cause = "Another replica has taken over" if self._is_lost else "This replica no longer has the claim on"
            raise ClaimLost(
                f"{cause} {name}, so this turn stops here. Go on with a new one, and if no replica was paused or cut "
                "off, raise `claim_timeout`."
            )

    def abandon(self) -> None:
        """Let it expire."""
        self._ended.set()

    def release(self) -> None:
        self._ended.set()
        with self._lock:
            if not self._is_lost:
                self._append(0)

    def _keep(self) -> None:
        while not (self._ended.wait(self._seconds / _RENEWALS) or self._is_lost):
            with suppress(RewindError):
                self._renew()

    def _renew(self) -> None:
        with self._lock:
            if not (self._is_lost or self._ended.is_set()):
                self._is_lost = not self._append(self._seconds)

    def _append(self, seconds: float) -> bool:
        """False if another replica took the number."""
        entry = msgspec.json.encode(_Entry(self._holder, self._where, seconds))
        while True:
            asked = time.monotonic(), time.time()
            if self._bucket.create(_key(self.number + 1), entry):
                self.number, self._since = self.number + 1, asked
                return True
            if self._read(self.number + 1).holder != self._holder:
                return False
            # Ours, whose answer was lost. Nobody knows since when others have been counting.
            self.number += 1

    def _outlast(self, entry: _Entry) -> None:
        """Any sign of life is refused, even a release, as the caller read its conversation before that turn ended."""
        deadline = time.monotonic() + entry.seconds
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, entry.seconds / (2 * _RENEWALS), _MOST_SECONDS_BETWEEN_LOOKS))
            if self._bucket.has(_key(self.number + 1)):
                raise self._busy(self._read(self.number + 1))

    def _last_number(self, hint: int) -> int:
        names = self._bucket.names(_FOLDER, after=f"{hint - 1:010}" if hint > 1 else "")
        numbers = [int(name) for name in names if len(name) == 10 and name.isascii() and name.isdigit()]
        # With none from the hint on, the mirror has been emptied since.
        return self._last_number(0) if hint and not numbers else max(numbers, default=0)

    def _read(self, number: int) -> _Entry:
        try:
            return msgspec.json.decode(self._bucket.read(_key(number), _LARGEST), type=_Entry)
        except (msgspec.DecodeError, UnicodeError):
            raise Unsound(f"{_key(number)} is malformed") from None

    def _busy(self, entry: _Entry) -> RewindError:
        return RewindError(
            f"Another replica ({printable(clip(entry.where, 100))}) was taking a turn of {self._bucket.name}, so "
            "nothing was run here. Try again when that turn has ended."
        )


def _key(number: int) -> str:
    return f"{_FOLDER}/{number:010}"
