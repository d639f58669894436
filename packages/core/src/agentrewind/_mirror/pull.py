"""Brings a run from a mirror into the store, believing nothing that the mirror says."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from agentrewind._config import RewindConfig, load_config
from agentrewind._errors import NotFound, RewindError
from agentrewind._mirror import heads, packs, sound_records
from agentrewind._mirror.bucket import Bucket, in_parallel
from agentrewind._mirror.errors import Unsound
from agentrewind._mirror.heads import Head, Key, Kind
from agentrewind._mirror.ledger import open_ledger
from agentrewind._mirror.packs import Pack, Slot
from agentrewind._mirror.sound_objects import Limits, SoundObjects, too_large
from agentrewind._mirror.sound_records import Records
from agentrewind._store import ledgers, records
from agentrewind._store.address import Address
from agentrewind._store.objects import DATA, Ref
from agentrewind._store.store import Store

_MOST_RECORD_BYTES = 512 << 20
_OBJECTS_PER_FILE = 4
_FEWEST_OBJECTS = 1_000_000


@dataclass
class Pulled:
    run: Records
    config: RewindConfig
    """What a resume would use."""
    warnings: list[str]
    set_id: list[str]
    """The names of setuid and setgid files, in any checkpoint."""
    has_shell: bool
    """Whether it holds a shell's state, which is statements that a resume runs."""
    size: int
    """The bytes of the objects that were downloaded."""


def pull(store: Store, bucket: Bucket, limits: Limits, settle: Callable[[Records], list[str]]) -> Pulled:
    """`settle` registers the run once it is known to be sound, and returns warnings."""
    try:
        number, digest, whole = _read_heads(bucket)
        run = sound_records.decode(bucket.name, whole, {(kind, key): body for kind, key, body in whole.records})
        settings = run.row.settings
        stored_mirror = settings["config"].pop("mirror", None)
        config = _own_config(settings["config"], limits)
        settings |= {"config": config.model_dump(mode="json", exclude_defaults=True), "pulled": True}

        download = _Download(store, bucket, whole.packs, limits)
        download.fetch()
        with store.using():
            # Until the run is registered its objects are garbage, so `gc` may have taken some meanwhile.
            download.fetch()
            image = settings.get("container", {}).get("image")
            objects = SoundObjects(store.objects, download.listed, download.sizes, limits, image)
            sound_records.check_objects(run, objects)
            has_shell = sound_records.has_shell(run, objects)
            ledgers.remove(store.path, run.row.id.__eq__)
            warnings = settle(run)
    except Unsound as error:
        raise RewindError(
            f"The copy of {bucket.name} in {bucket.address.url} is damaged or unsafe: {error}. Nothing was restored."
        ) from None

    with open_ledger(store.path, run.row.id, bucket.address) as ledger:
        ledger.note(offered=digest)
        ledger.advance(number, digest, whole, download.listed)
    if _names(stored_mirror, bucket.address):
        config = config.model_copy(update={"mirror": bucket.address.url})
        _save_config(store, run.row.id, config)
    elif stored_mirror is not None:
        warnings.append("Its config named another mirror, which was dropped. To have one, give the run a config.")
    return Pulled(run, config, warnings, sorted(map(os.fsdecode, objects.set_id)), has_shell, download.size)


def _read_heads(bucket: Bucket) -> tuple[int, bytes, Head]:
    """The newest head's number and digest, and one head that stands for the whole chain."""
    if not (numbers := heads.numbers(bucket, 0)):
        raise NotFound(f"There is no run called {bucket.name} in {bucket.address.url}. Check the name and the URL.")
    for expected in (expected for expected, number in enumerate(numbers, 1) if number != expected):
        raise Unsound(f"{heads.key(expected)} is missing")
    bodies: dict[tuple[Kind, Key], bytes] = {}
    found: dict[Pack, None] = {}
    runs, held = set(), 0
    for _, digest, head in heads.follow(bucket, numbers, b""):  # noqa: B007
        runs.add(head.run)
        found |= dict.fromkeys(head.packs)
        for kind, key, body in head.records:
            held += len(body) - len(bodies[kind, key]) if (kind, key) in bodies else len(body) + 200
            bodies[kind, key] = body
        if held + 200 * len(found) > _MOST_RECORD_BYTES:
            raise Unsound("its records are too large")
    if len(runs) > 1:
        raise Unsound("its heads belong to several runs")
    everything = [(kind, key, body) for (kind, key), body in bodies.items()]
    return numbers[-1], digest, head.model_copy(update={"packs": list(found), "records": everything})


def _own_config(values: dict[str, Any], limits: Limits) -> RewindConfig:
    """The limits are this machine's, whatever the run asked for."""
    try:
        return load_config(values | vars(limits))
    except RewindError as error:
        raise Unsound(f"its config is refused, perhaps as that of a newer AgentRewind ({error})") from None


def _names(url: object, address: Address) -> bool:
    with suppress(ValueError):
        return isinstance(url, str) and Address.parse(url).is_same(address)
    return False


def _save_config(store: Store, run: str, config: RewindConfig) -> None:
    with store.using(), store.commit():
        for row in records.runs(store.db, "id = ?", run):
            values = config.model_dump(mode="json", exclude_defaults=True)
            records.save_settings(store.db, run, row.settings | {"config": values})


class _Download:
    """Commits pack by pack, so that a pull which is cut short keeps what arrived."""

    def __init__(self, store: Store, bucket: Bucket, wanted: list[Pack], limits: Limits) -> None:
        self._store, self._bucket, self._limits = store, bucket, limits
        if sum(pack.objects for pack in wanted) > max(_FEWEST_OBJECTS, _OBJECTS_PER_FILE * limits.max_files):
            raise RewindError("That run has too many objects. If you expect that, raise --max-files.")
        indexes = in_parallel(lambda pack: packs.read_index(bucket, pack), wanted)
        self._indexes = dict(zip(wanted, indexes, strict=True))
        self._unpacked = 0
        self.listed = {slot.ref for index in self._indexes.values() for slot in index}
        self.sizes: dict[Ref, int] = {}
        self.size = 0

    def fetch(self) -> None:
        def read(job: tuple[Pack, list[Slot]]) -> Iterable[tuple[Ref, bytes]]:
            return packs.read_objects(self._bucket, *job)

        with self._store.using():
            lacking = {pack: list(filter(self._lacks, index)) for pack, index in self._indexes.items()}
        jobs = [(pack, slots) for pack, slots in lacking.items() if slots]
        for (_, slots), contents in zip(jobs, in_parallel(read, jobs), strict=True):
            with self._store.using():
                for ref, data in contents:
                    self._keep(ref, data)
                with self._store.commit():
                    self.size += slots[-1].end - slots[0].start

    def _lacks(self, slot: Slot) -> bool:
        objects = self._store.objects
        return not (objects.is_whole(slot.ref) if objects.doubts else objects.locate(slot.ref))

    def _keep(self, ref: Ref, data: bytes) -> None:
        self._unpacked += len(data)
        if self._unpacked > self._limits.max_bytes:
            raise too_large(self._limits)
        # Compressed afresh, so that no frame from outside lies in a pack which other runs rely on.
        self._store.objects.put(data, ref[:1])
        if ref.startswith(DATA):
            self.sizes[ref] = len(data)
