"""A mirror's heads: a numbered chain, in which each says what one push added. Creating the next one is the commit."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgpack
import zstandard
from blake3 import blake3
from pydantic import BaseModel, ConfigDict, Field

from agentrewind._errors import RewindError
from agentrewind._mirror.bucket import Bucket, in_parallel
from agentrewind._mirror.errors import Unsound
from agentrewind._mirror.packs import Pack, inflate

FORMAT = 1
LARGEST = 256 << 20
MOST_ORIGINS = 100

type Kind = Literal["checkpoint", "move", "effect", "image"]
type Key = Annotated[int, Field(strict=True, ge=0, lt=1 << 32)] | bytes
type Tips = dict[Literal["checkpoint", "move", "effect"], tuple[Annotated[int, Field(gt=0, lt=1 << 32)], bytes]]
"""For each kind of numbered record, how many there are and a fingerprint of the last."""

_FOLDER = "heads"
_LARGEST_PACKED = 64 << 20


class Head(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    previous: bytes
    """The digest of the head before, or empty."""
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    tips: Tips
    packs: list[Pack]
    records: list[tuple[Kind, Key, bytes]]
    """Those that are new or changed."""
    state: bytes
    """The run's settings and cursor."""


def key(number: int) -> str:
    return f"{_FOLDER}/{number:010}"


def digest(data: bytes) -> bytes:
    return blake3(data).digest()


def pack(value: Any) -> bytes:
    return msgpack.packb(value, unicode_errors="surrogatepass")


def encode(head: Head) -> bytes:
    body = pack(head.model_dump())
    if len(body) > LARGEST or len(frame := zstandard.compress(body)) > _LARGEST_PACKED - 100:
        raise RewindError("The run's records are too large to push at once. Fork it, and push the fork.")
    return b"agentrewind %d\n" % FORMAT + digest(frame) + frame


def decode(data: bytes, number: int) -> Head:
    if not (title := re.match(rb"agentrewind (\d{1,9})\n", data)):
        raise Unsound(f"{key(number)} is not a head")
    if int(title[1]) != FORMAT:
        raise RewindError(
            f"The mirror has format {int(title[1])}, and this AgentRewind reads format {FORMAT}. Upgrade AgentRewind."
        )
    expected, frame = data[title.end() :][:32], data[title.end() + 32 :]
    if digest(frame) != expected:
        raise Unsound(f"{key(number)} does not match its hash")
    body = inflate(zstandard.ZstdDecompressor(), frame, LARGEST, key(number))
    try:
        return Head.model_validate(msgpack.unpackb(body, max_array_len=1 << 21, max_map_len=16))
    except ValueError:
        raise Unsound(f"{key(number)} is malformed") from None


def numbers(bucket: Bucket, start: int) -> list[int]:
    """Those that exist, from `start` on. The first head is 1."""
    names = bucket.names(_FOLDER, after=f"{start - 1:010}" if start > 1 else "")
    found = [int(name) for name in names if re.fullmatch(r"[0-9]{10}", name)]
    return [number for number in found if number >= max(start, 1)]


def download(bucket: Bucket, number: int) -> bytes:
    return bucket.read(key(number), _LARGEST_PACKED)


def follow(bucket: Bucket, wanted: Sequence[int], previous: bytes) -> Iterator[tuple[int, bytes, Head]]:
    """Each head with its number and digest, provided that it continues the one before."""
    for number, data in zip(wanted, in_parallel(lambda each: download(bucket, each), wanted), strict=True):
        head = decode(data, number)
        if head.previous != previous:
            raise Unsound(f"{key(number)} does not follow the head before it")
        previous = digest(data)
        yield number, previous, head
