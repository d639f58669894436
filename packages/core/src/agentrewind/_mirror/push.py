"""Brings a mirror up to date with a run: first the packs, then the head that makes them count."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from agentrewind._errors import RewindError
from agentrewind._mirror import gaps, heads, outgoing, packs
from agentrewind._mirror.bucket import Bucket, in_parallel
from agentrewind._mirror.errors import ClaimLost, Conflict, Unsound
from agentrewind._mirror.heads import Chain, Head, Tips
from agentrewind._mirror.ledger import Ledger, open_ledger
from agentrewind._mirror.outgoing import Outgoing
from agentrewind._store import tables
from agentrewind._store.objects import Ref
from agentrewind._store.store import Store

_TRIES = 3


class Cancelled(Exception):
    pass


@dataclass
class Sent:
    objects: int = 0
    records: int = 0
    size: int = 0
    left_out: list[int] = field(default_factory=list)
    """The checkpoints that need something which the store has lost."""
    dropped: list[int] = field(default_factory=list)
    """The others of which the mirror has no whole version."""
    lacks_present: bool = False
    """Whether the latest state needs something that was lost."""
    warnings: list[str] = field(default_factory=list)


class Pusher:
    def __init__(self, run: str, bucket: Bucket, require_claim: Callable[[], None] | None = None) -> None:
        """With a claim, the first push always writes a head, and from then on no other writer's is built on.

        So whoever held the claim before finds the number of its next head taken, and stops there.
        """
        self.checkpoints = 0
        """How many the mirror is known to have."""
        self.cancelled = threading.Event()
        self._run = run
        self._bucket = bucket
        self._chain = Chain(bucket)
        self._require_claim = require_claim
        self._has_fenced = False
        self._compared = False
        self._inherited: bytes | None = None
        self._unencrypted_copy: str | None = None

    def push(self, store: Store) -> Sent:
        sent, url = Sent(), self._bucket.address.url
        with open_ledger(store.path, self._run, self._bucket.address, self._go_on) as ledger:
            for _ in range(_TRIES):
                try:
                    self._count(ledger)
                    self._catch_up(ledger)
                    if self._send(store, ledger, sent):
                        self._count(ledger)
                        sent.dropped = [each for each in ledger.lost_checkpoints() if each not in sent.left_out]
                        return sent
                except Unsound as error:
                    raise RewindError(f"The mirror {url} is damaged: {error}. Push to another URL.") from None
        raise Conflict(f"Another writer keeps pushing {self._bucket.name} to {url}. Stop it, or use another URL.")

    def _count(self, ledger: Ledger) -> None:
        if ledger.position.is_ours:
            self.checkpoints = ledger.position.tips.get("checkpoint", (0, b""))[0]

    def _catch_up(self, ledger: Ledger) -> None:
        """Learn of the heads that the ledger has not seen."""
        bucket, chain, known = self._bucket, self._chain, ledger.position
        if not self._compared:
            bucket.require_right_key()
            self._unencrypted_copy = bucket.unencrypted_copy()
        found = chain.numbers(known.number)
        if known.number and not (known.number in found and self._is_known(ledger)):
            # The mirror was emptied, or the URL now leads somewhere else.
            ledger.clear()
            self.checkpoints = 0
            found = chain.numbers()
        new = [number for number in found if number > ledger.position.number]
        for number, digest, head in chain.follow(new, ledger.position.digest):
            self._go_on()
            if self._has_fenced and digest != ledger.position.offered:
                raise ClaimLost(
                    f"Another copy of {bucket.name} has pushed to {bucket.address.url} during this turn, so the turn "
                    "stops here. Go on with a new one."
                )
            self._require_same_run(head)
            indexes = in_parallel(lambda pack: packs.read_index(bucket, pack), head.packs)
            ledger.advance(number, digest, head, [slot.ref for index in indexes for slot in index])
        self._compared = True

    def _is_known(self, ledger: Ledger) -> bool:
        known = ledger.position
        return self._compared or heads.digest(self._chain.download(known.number)) == known.digest

    def _send(self, store: Store, ledger: Ledger, sent: Sent) -> bool:
        """Returns False if another writer took the head's number."""
        bucket, known = self._bucket, ledger.position
        changes = outgoing.read(store, self._run, ledger)
        if self._inherited is None:
            self._inherited = self._inherit(store, ledger, changes)
        sent.left_out, sent.warnings = [], self._warnings(store, changes)
        if self._is_news(changes, ledger):
            self._require_continuation(store, changes, known.tips, known.is_ours)
            if lost := self._send_objects(store, ledger, changes.roots, sent):
                if not lost <= set(outgoing.read(store, self._run, ledger).roots):
                    # The run has moved on, so `gc` was right to take them.
                    return self._send(store, ledger, sent)
                sent.left_out = changes.checkpoints_needing(lost)
                what = gaps.describe_lost(sent.left_out) if sent.left_out else "some of the run, but no checkpoint"
                sent.warnings.append(f"Left out, as the store has lost data: {what}. See `agentrewind verify`.")
                sent.lacks_present = not lost.isdisjoint(tables.refs(tables.fields(changes.state)))
                changes = changes.without(lost, ledger)
        if not self._is_news(changes, ledger):
            ledger.note(row=changes.row, has_marks=changes.has_replicas)
            return True
        self._go_on()
        head = Head(
            previous=known.digest,
            inherited=self._inherited,
            run=self._run,
            tips=changes.tips,
            packs=ledger.waiting(),
            records=changes.records,
            state=changes.state,
        )
        data = heads.encode(head, has_replicas=changes.has_replicas)
        ledger.note(offered=heads.digest(data))
        if not bucket.create(self._chain.key(known.number + 1), data):
            return False
        ledger.advance(known.number + 1, heads.digest(data), head)
        ledger.note(row=changes.row, has_marks=changes.has_replicas)
        self._has_fenced = self._require_claim is not None
        sent.records += len(changes.records)
        sent.size += len(data)
        return True

    def _is_news(self, changes: Outgoing, ledger: Ledger) -> bool:
        known = ledger.position
        is_same = (heads.digest(changes.state), changes.tips) == (known.state, known.tips)
        must_fence = self._require_claim is not None and not self._has_fenced
        return bool(changes.records) or must_fence or not is_same or self._inherited != known.inherited

    def _send_objects(self, store: Store, ledger: Ledger, roots: list[Ref], sent: Sent) -> set[Ref]:
        """Returns the roots that are not whole."""
        bucket, lost = self._bucket, set[Ref]()
        bucket.prepare_for_writing()
        if deleted := next((pack for pack in ledger.waiting() if not bucket.has(pack.key)), None):
            ledger.drop_waiting(deleted)
        for frames in outgoing.batches(store, roots, ledger, lost):
            self._go_on()
            pack, data = packs.build(frames)
            # Noted first, so that a pack which arrives as this process dies is found again.
            ledger.add_waiting(pack, frames)
            bucket.create(pack.key, data)
            sent.objects += len(frames)
            sent.size += len(data)
        return lost.intersection(roots)

    def _warnings(self, store: Store, changes: Outgoing) -> list[str]:
        with store.using():
            warnings = [*gaps.outside_repository(store.objects, changes.files)]
        if copy := self._unencrypted_copy:
            warnings.append(f"{copy} holds an unencrypted copy of a run of this name. Delete it once nobody needs it.")
        return warnings

    def _inherit(self, store: Store, ledger: Ledger, changes: Outgoing) -> bytes:
        """Take over a format 1 chain's packs, if this copy has all its work. Returns the digest of its last head."""
        bucket, chain = self._bucket, Chain(self._bucket, 1)
        if not (old := chain.read(ledger.position.inherited)):
            return ledger.position.inherited
        self._require_same_run(old.head)
        with open_ledger(store.path, self._run, bucket.address, self._go_on, chain.format) as old_ledger:
            self._require_continuation(store, changes, old.head.tips, old_ledger.position.offered == old.digest)
        indexes = in_parallel(lambda pack: packs.read_index(bucket, pack), old.head.packs)
        for pack, index in zip(old.head.packs, indexes, strict=True):
            self._go_on()
            if not all(ledger.has_object(slot.ref) for slot in index):
                ledger.add_waiting(pack, [slot.ref for slot in index])
        return old.digest

    def _require_same_run(self, head: Head) -> None:
        if head.run != self._run:
            url, name = self._bucket.address.url, self._bucket.name
            raise Conflict(f"The mirror {url} holds another run called {name}. Use another URL.")

    def _require_continuation(self, store: Store, changes: Outgoing, tips: Tips, is_ours: bool) -> None:
        """Only more history may replace what another copy has pushed."""
        if not outgoing.reaches(store, self._run, tips) or (not is_ours and changes.tips == tips):
            raise Conflict(
                f"Another copy of {self._bucket.name} has pushed work to {self._bucket.address.url} that this one "
                "lacks, and it stays as it is. Push this copy to another URL, or pull that one into another store."
            )

    def _go_on(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        if self._require_claim:
            self._require_claim()
