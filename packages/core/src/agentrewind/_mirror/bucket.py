"""One run's folder in a mirror. Nothing in it is ever changed or deleted."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

from blake3 import blake3

from agentrewind._errors import RewindError
from agentrewind._mirror import s3
from agentrewind._mirror.errors import Unsound
from agentrewind._mirror_address import Address
from agentrewind._store.packs import sync_directory
from agentrewind._text import clip, shown

if TYPE_CHECKING:
    from obstore.store import LocalStore, S3Store

_PROBE = "probe"
_AT_ONCE = 8
_SECONDS_TO_LIST = 15
_SECONDS_TO_COPY = 120


def parse(url: str) -> Address:
    try:
        return Address.parse(url)
    except ValueError as error:
        raise RewindError(f"The URL {error}.") from None


def require_outside(address: Address, name: str, workspaces: Iterable[str]) -> None:
    if address.bucket is None:
        folder = Path(os.path.realpath(os.path.join(address.path, _folder(name))))
        for workspace in filter(folder.is_relative_to, workspaces):
            raise RewindError(
                f"The mirror {address.url} is inside the workspace {shown(workspace)}, so checkpoints would hold "
                "it and a rewind would overwrite it. Put the mirror elsewhere."
            )


def in_parallel[T, R](read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """In order, and only a few results ahead of the caller."""
    with ThreadPoolExecutor(_AT_ONCE, "agentrewind-fetch") as pool:
        for batch in batched(items, _AT_ONCE):
            yield from pool.map(read, batch)


def _folder(name: str) -> str:
    """A name may hold slashes, or differ from another only by case."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", name)[:40].strip("-") or "run"
    return f"{readable}-{blake3(name.encode()).hexdigest(8)}"


class Bucket:
    def __init__(self, address: Address, name: str) -> None:
        self.address = address
        self.name = name
        self._prefix = f"{address.path}/{_folder(name)}".lstrip("/")
        self._directory = None if address.bucket else Path("/", self._prefix)
        self._is_probed = False

    def names(self, folder: str, after: str = "") -> list[str]:
        if self._directory and not (self._directory / folder).exists():
            return []
        with self._explained():
            listing = self._lister.list(folder, offset=f"{folder}/{after}" if after else None, chunk_size=1000)
            return sorted(each["path"].removeprefix(f"{folder}/") for chunk in listing for each in chunk)

    def has(self, key: str) -> bool:
        with self._explained():
            try:
                self._client.head(key)
            except FileNotFoundError:
                return False
        return True

    def read(self, key: str, limit: int) -> bytes:
        with self._explained(key):
            result, data = self._client.get(key), bytearray()
            for chunk in result.stream(1 << 20):
                data += chunk
                if len(data) > limit:
                    raise Unsound(f"{key} is too large")
            return bytes(data)

    def read_part(self, key: str, start: int, end: int) -> bytes:
        with self._explained(key):
            data = bytes(self._client.get_range(key, start=start, end=end))
        if len(data) != end - start:
            raise Unsound(f"{key} is cut short")
        return data

    def create(self, key: str, data: bytes) -> bool:
        """Whether it was new. It appears whole or not at all."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._explained():
            if self._directory:
                _make_private(self._directory, key)
            try:
                self._client.put(key, data, mode="create", use_multipart=False)
            except (AlreadyExistsError, PreconditionError):
                return False
            if self._directory:
                _secure(self._directory / key)
        return True

    def require_exclusive_creation(self) -> None:
        """Some servers ignore the condition of a put, and would let one writer replace another's head."""
        if not self._is_probed and self.create(_PROBE, b"1") and self.create(_PROBE, b"1"):
            raise RewindError(
                f"The server of {self.address.url} ignores conditional writes (If-None-Match), so two writers "
                "could overwrite each other. Upgrade it, or use another."
            )
        self._is_probed = True

    @cached_property
    def _client(self) -> "LocalStore | S3Store":
        return self._connect(_SECONDS_TO_COPY)

    @cached_property
    def _lister(self) -> "LocalStore | S3Store":
        """Every transfer starts with a listing, so a server that hangs is found out early."""
        return self._connect(_SECONDS_TO_LIST)

    def _connect(self, timeout: int) -> "LocalStore | S3Store":
        from obstore.store import LocalStore

        if _first_process() != os.getpid():
            raise RewindError(
                "A process that was forked after its parent used a mirror cannot use one. Start it with `spawn`."
            )
        if self.address.bucket:
            return s3.connect(self.address.bucket, self._prefix, timeout)
        return LocalStore(self._directory)

    @contextmanager
    def _explained(self, needed: str | None = None) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if needed and isinstance(error, FileNotFoundError):
                raise Unsound(f"{needed} is missing") from None
            cause = s3.explain(error) if self.address.bucket else clip(str(error).partition("\n\nDebug")[0], 300)
            # Not chained: a server's answer may repeat the request's token.
            raise RewindError(f"Cannot use the mirror {self.address.url}: {cause.rstrip('.')}.") from None


@cache
def _first_process() -> int:
    """obstore's threads do not survive a fork, and a request in the child would wait for them for ever."""
    return os.getpid()


def _make_private(directory: Path, key: str) -> None:
    """A directory that the user made keeps its mode, and the run's folder in it keeps others out."""
    directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.mkdir(mode=0o700, exist_ok=True)
    if directory.stat().st_mode & 0o077:
        directory.chmod(0o700)
    (directory / key).parent.mkdir(mode=0o700, exist_ok=True)


def _secure(path: Path) -> None:
    """obstore neither sets a mode nor syncs, and a head must not outlast its packs in a power cut."""
    with path.open("rb") as file:
        os.fchmod(file.fileno(), 0o600)
        os.fsync(file.fileno())
    sync_directory(path.parent)
