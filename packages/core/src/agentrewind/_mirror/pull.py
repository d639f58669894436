"""Brings a run from a mirror into the store, believing nothing that the mirror says."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from agentrewind._config import RewindConfig, load_config
from agentrewind._errors import NotFound, RewindError
from agentrewind._mirror import gaps, heads, sound_records
from agentrewind._mirror.bucket import Bucket
from agentrewind._mirror.download import Download
from agentrewind._mirror.errors import Unsound
from agentrewind._mirror.heads import Chain, Head, WholeChain
from agentrewind._mirror.homes import Homes
from agentrewind._mirror.ledger import open_ledger
from agentrewind._mirror.sound_objects import Limits, SoundObjects
from agentrewind._mirror_address import Address
from agentrewind._run.copies import settling
from agentrewind._run.copies.portable import PortableRun
from agentrewind._store import run_files, tables
from agentrewind._store.state import RunSettings
from agentrewind._store.store import Store


@dataclass
class Pulled:
    run: PortableRun
    config: RewindConfig
    """What a resume would use."""
    warnings: list[str]
    set_id: list[str]
    """The names of setuid and setgid files, in any checkpoint."""
    privileged: list[str]
    """The same for those with capabilities or ACLs."""
    has_shell: bool
    """Whether it holds a shell's state, which is statements that a resume runs."""
    size: int
    """The bytes of the objects that were downloaded."""


def pull(store: Store, bucket: Bucket, limits: Limits, place: settling.Destination) -> Pulled:
    try:
        chain, run, warnings = _choose(bucket)
        warnings += gaps.start_from_whole(run)
        stored = run.row.settings.config
        config = _own_config({key: value for key, value in stored.items() if key not in ("mirror", "replicas")}, limits)
        has_replicas = stored.get("replicas") is True
        settings = run.row.settings = _with_config(replace(run.row.settings, directory=None), config)

        store.migrate()
        download = Download(store, bucket, chain.head.packs, limits)
        download.fetch()
        with store.using():
            # Until the run is registered its objects are garbage, so `gc` may have taken some meanwhile.
            download.fetch()
            image = settings.container.get("image") if settings.container else None
            objects = SoundObjects(store.objects, download.listed, download.sizes, limits, image)
            sound_records.check_objects(run, objects)
            has_shell = sound_records.has_shell(run, objects)
            gaps.clear(store.objects, run)
            if has_replicas and not settings.container:
                homes = Homes(store, chain, run.row.workspace, is_ours=False)
                run.checkpoints = [*map(homes.checkpoint, run.checkpoints)]
            run_files.remove(store.path, run.row.id.__eq__)
            warnings += settling.settle(store, run, place)
    except Unsound as error:
        raise RewindError(
            f"The copy of {bucket.name} in {bucket.address.url} is damaged or unsafe: {error}. Nothing was restored."
        ) from None

    with open_ledger(store.path, run.row.id, bucket.address, format=chain.format) as ledger:
        ledger.note(offered=chain.digest)
        ledger.advance(chain.length, chain.digest, chain.head, download.listed)
    # Only now, so that restoring the files pushed nothing.
    if _names(stored.get("mirror"), bucket.address):
        config = config.model_copy(update={"mirror": bucket.address.url, "replicas": has_replicas})
        _save_config(store, run.row.id, config)
    elif stored.get("mirror") is not None:
        warnings.append("Its config named another mirror, which was dropped. To have one, give the run a config.")
    set_id, privileged = (sorted(map(os.fsdecode, names)) for names in (objects.set_id, objects.privileged))
    return Pulled(run, config, warnings, set_id, privileged, has_shell, download.size)


def _choose(bucket: Bucket) -> tuple[WholeChain, PortableRun, list[str]]:
    """Today's chain, unless an older AgentRewind has carried the same run further in format 1. Also gives warnings."""
    new = Chain(bucket).read()
    try:
        old = Chain(bucket, 1).read(new.head.inherited if new else b"")
        run = old and sound_records.decode(bucket.name, old)
    except Unsound as error:
        if not new:
            raise
        return (
            new,
            sound_records.decode(bucket.name, new),
            [f"Its format 1 copy is damaged ({error}), and was not used."],
        )
    if old and run and (not new or _is_ahead(run, old.head, new.head)):
        return old, run, []
    if not new:
        if bucket.unencrypted_copy():
            raise RewindError(
                f"{bucket.address.url} has only an unencrypted run called {bucket.name}, which anyone who can write "
                "there may have made. If you trust it, pass --unencrypted."
            )
        raise NotFound(f"There is no run called {bucket.name} in {bucket.address.url}. Check the name and the URL.")
    left_out = (
        f"An older AgentRewind has also pushed a run called {bucket.name} there, with work that this copy lacks. "
        "To get that too, pull it with the older version into another store."
    )
    return new, sound_records.decode(bucket.name, new), [left_out] if old else []


def _is_ahead(run: PortableRun, head: Head, other: Head) -> bool:
    """Whether the run that `head` describes has all of the other's history, and more."""
    records: list[tables.Numbered] = [*run.checkpoints, *run.rewinds, *run.effects]
    passed = {(each.KIND, (each.id + 1, heads.fingerprint(each))) for each in records}
    return head.run == other.run and head.tips != other.tips and passed >= set(other.tips.items())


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
        for row in tables.runs(store.db, "id = ?", run):
            tables.save_settings(store.db, run, _with_config(row.settings, config))


def _with_config(settings: RunSettings, config: RewindConfig) -> RunSettings:
    return replace(settings, config=config.model_dump(mode="json", exclude_defaults=True))
