"""A mirror's heads: a numbered chain, in which each says what one push added. Creating the next one is the commit."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgpack
import zstandard
from blake3 import blake3
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from agentrewind._container_settings import ContainerSettings
from agentrewind._errors import RewindError
from agentrewind._mirror.bucket import Bucket, in_parallel
from agentrewind._mirror.errors import Unsound
from agentrewind._mirror.packs import Pack, inflate
from agentrewind._store import catalog, tables, upgrade
from agentrewind._store.records import EffectRecord, RewindRecord
from agentrewind._store.state import DirectoryId, RunSettings, RunState

FORMAT = catalog.FORMAT
LARGEST = 256 << 20
MOST_ORIGINS = 100

_REPLICAS = b" replicas"
"""The one addition: marks among the records."""
_LARGEST_PACKED = 64 << 20
_MOST_RECORD_BYTES = 512 << 20
_UPGRADED = BeforeValidator(lambda kind: RewindRecord.KIND if kind == upgrade.REWIND_KIND else kind)

type Kind = Annotated[Literal["checkpoint", "rewind", "effect", "image", "mark"], _UPGRADED]
type Key = (
    Annotated[int, Field(strict=True, ge=0, lt=1 << 32)]
    | Annotated[bytes, Field(strict=True)]
    | Annotated[str, Field(strict=True)]
)
type _NumberedKind = Annotated[str, Field(pattern="^(checkpoint|rewind|effect)$"), _UPGRADED]
type Tips = dict[_NumberedKind, tuple[Annotated[int, Field(gt=0, lt=1 << 32)], bytes]]
"""For each kind of numbered record, how many there are and the `fingerprint` of the last."""


class Head(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    previous: bytes
    """The digest of the head before, or empty."""
    inherited: bytes = b""
    """The digest of the last head of a format 1 chain whose work this one holds, or empty."""
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    tips: Tips
    packs: list[Pack]
    records: list[tuple[Kind, Key, bytes]]
    """Those that are new or changed."""
    state: bytes
    """A `Description`."""


@dataclass(frozen=True)
class Description:
    """All that travels of a run's row. Its other settings are each machine's own."""

    name: str
    workspace: str
    created: float
    config: dict[str, Any]
    harness: str | None
    details: dict[str, Any]
    container: ContainerSettings | None
    origins: tuple[str, ...]
    inherited_effects: int
    state: RunState
    directory: DirectoryId | None = None
    """For replicas, which tell by it whether they share the workspace."""

    @classmethod
    def of(cls, name: str, workspace: str, created: float, settings: RunSettings, state: RunState) -> Self:
        travelling = {key: value for key, value in vars(settings).items() if key in cls.__annotations__}
        return cls(name, workspace, created, **travelling, state=state)

    def pulled_settings(self) -> RunSettings:
        travelled = {key: value for key, value in vars(self).items() if key in RunSettings.__annotations__}
        return RunSettings(**travelled, is_unvetted=True)

    def packed(self) -> bytes:
        return tables.pack({key: value for key, value in tables.plain(self).items() if value or key != "directory"})


class WholeChain(NamedTuple):
    format: int
    length: int
    digest: bytes
    """That of its last head."""
    head: Head
    """One that stands for all of them."""
    states: dict[tuple[str, Key], bytes]
    """For each record, the state of the head that brought it, which names the workspace that its paths are for."""


def digest(data: bytes) -> bytes:
    return blake3(data).digest()


def fingerprint(record: tables.Numbered) -> bytes:
    """What tells one history from another. No amendment, pull or upgrade changes it."""
    if isinstance(record, EffectRecord):
        return digest(tables.pack([None, record.before, record.tool, record.summary]))
    return digest(tables.pack([record.created, None, None, None]))


def encode(head: Head, *, has_replicas: bool = False) -> bytes:
    body = msgpack.packb(head.model_dump())
    if len(body) > LARGEST or len(frame := zstandard.compress(body)) > _LARGEST_PACKED - 100:
        raise RewindError("The run's records are too large to push at once. Fork it, and push the fork.")
    return b"agentrewind %d%b\n" % (FORMAT, _REPLICAS * has_replicas) + digest(frame) + frame


class Chain:
    """The heads of one format. The chains of a run share its packs."""

    def __init__(self, bucket: Bucket, format: int = FORMAT) -> None:
        self.format = format
        self._bucket = bucket
        self._folder = "heads" if format == 1 else f"heads-{format}"

    def key(self, number: int) -> str:
        return f"{self._folder}/{number:010}"

    def numbers(self, start: int = 1) -> list[int]:
        """Those that exist, from `start` on. The first head is 1."""
        names = self._bucket.names(self._folder, after=f"{start - 1:010}" if start > 1 else "")
        found = [int(name) for name in names if re.fullmatch(r"[0-9]{10}", name)]
        return [number for number in found if number >= max(start, 1)]

    def download(self, number: int) -> bytes:
        return self._bucket.read(self.key(number), _LARGEST_PACKED)

    def follow(self, wanted: Sequence[int], previous: bytes) -> Iterator[tuple[int, bytes, Head]]:
        """Each head with its number and digest, provided that it continues the one before."""
        for number, data in zip(wanted, in_parallel(self.download, wanted), strict=True):
            head = self._decode(data, self.key(number))
            if head.previous != previous:
                raise Unsound(f"{self.key(number)} does not follow the head before it")
            previous = digest(data)
            yield number, previous, head

    def read(self, known: bytes = b"") -> WholeChain | None:
        """None if it has no head, or if `known` is the digest of its last."""
        if not (numbers := self.numbers()) or (known and digest(self.download(numbers[-1])) == known):
            return None
        return self.merge(numbers)

    def merge(self, numbers: Sequence[int], after: int = 0, previous: bytes = b"") -> WholeChain:
        """The heads that follow number `after`, whose digest is `previous`, as one."""
        for expected in (expected for expected, number in enumerate(numbers, after + 1) if number != expected):
            raise Unsound(f"{self.key(expected)} is missing")
        bodies: dict[tuple[Kind, Key], bytes] = {}
        states: dict[tuple[str, Key], bytes] = {}
        found: dict[Pack, None] = {}
        runs, held = set(), 0
        for _, last, head in self.follow(numbers, previous):  # noqa: B007
            runs.add(head.run)
            found |= dict.fromkeys(head.packs)
            for kind, key, body in head.records:
                held += len(body) - len(bodies[kind, key]) if (kind, key) in bodies else len(body) + 200
                bodies[kind, key], states[kind, key] = body, head.state
            held += len(head.state) * bool(head.records)
            if held + 200 * len(found) > _MOST_RECORD_BYTES:
                raise Unsound("its records are too large")
        if len(runs) > 1:
            raise Unsound("its heads belong to several runs")
        everything = {"packs": list(found), "records": [(kind, key, body) for (kind, key), body in bodies.items()]}
        return WholeChain(self.format, numbers[-1], last, head.model_copy(update=everything), states)

    def _decode(self, data: bytes, key: str) -> Head:
        title = re.match(rb"agentrewind (\d{1,9})((?: [a-z-]{1,40}){0,20})\n", data)
        if not title or int(title[1]) < self.format:
            raise Unsound(f"{key} is not a head")
        if int(title[1]) > self.format or title[2] not in (b"", _REPLICAS):
            features = f" with {', '.join(title[2].decode().split())}" if title[2] else ""
            raise RewindError(
                f"The mirror has format {int(title[1])}{features}, which this AgentRewind cannot read. Upgrade it."
            )
        expected, frame = data[title.end() :][:32], data[title.end() + 32 :]
        if digest(frame) != expected:
            raise Unsound(f"{key} does not match its hash")
        body = inflate(zstandard.ZstdDecompressor(), frame, LARGEST, key)
        try:
            return Head.model_validate(msgpack.unpackb(body, max_array_len=1 << 21, max_map_len=16))
        except ValueError:
            raise Unsound(f"{key} is malformed") from None
