"""One replica's hold on a run, from its claim until its work is in the mirror."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from agentrewind._config import RewindConfig
from agentrewind._errors import RewindError
from agentrewind._mirror.access import open_bucket
from agentrewind._mirror.claims import Claim
from agentrewind._mirror.errors import ClaimLost, Conflict, Unsound
from agentrewind._mirror.fetch import Fetch
from agentrewind._mirror.ledger import cache_file
from agentrewind._mirror.mirror import Mirror
from agentrewind._mirror.push import Pusher, Sent
from agentrewind._mirror_address import Address
from agentrewind._plugins import warn
from agentrewind._store.state import RunRow
from agentrewind._store.store import Store


class Replica:
    def __init__(self, store: Path, name: str, run_id: str | None, config: RewindConfig) -> None:
        """Takes the claim. `run_id` is that of the store's copy, if it has one."""
        assert config.mirror
        self._store, self._config, self._run_id = store, config, run_id
        self._bucket = bucket = open_bucket(Address.parse(config.mirror), name)
        self._pushing: tuple[Pusher, Mirror] | None = None
        hint = 0
        with suppress(OSError, ValueError):
            hint = int(self._last_claim(run_id).read_text()) if run_id else 0
        with self._explained():
            bucket.require_right_key()
            bucket.prepare_for_writing()
            self._claim = Claim(bucket, config.claim_timeout, hint)

    def require_claim(self) -> None:
        self._claim.require()

    def fetch(self, directory: str | None) -> bool:
        with self._explained(), closing(Store(self._store)) as store:
            return Fetch(store, self._bucket, self._config, directory).run()

    def start(self, run: RunRow) -> None:
        pusher, self._run_id = Pusher(run.id, self._bucket, self._claim.require), run.id
        # Before any file moves, so that a replica which only seemed dead can add nothing to what was fetched.
        try:
            self._push(pusher)
        except ClaimLost:
            raise
        except Conflict:
            raise RewindError(
                f"Another replica has gone on with {run.name}, so nothing was changed. A new turn here brings this "
                f"copy up to date, as does `agentrewind checkpoint {run.name}`."
            ) from None
        self._pushing = pusher, Mirror(self._store, run, self._bucket.address.url, pusher)

    def notify(self) -> None:
        if self._pushing:
            self._pushing[1].notify()

    def flush(self, *, is_last: bool = False) -> None:
        assert self._pushing
        try:
            # Earlier in the turn, the next step may still mend that.
            if self._push(self._pushing[0]).lacks_present and is_last:
                raise RewindError("The store has lost some of its data. See `agentrewind verify`.")
        except ClaimLost:
            raise
        except RewindError as error:
            raise RewindError(
                f"This turn of {self._bucket.name} is not in the mirror, so another replica would go on without its "
                f"last steps. {error}"
            ) from None

    def close(self, checkpoints: int = 0) -> None:
        """Unless all is in the mirror, this raises, and the claim is left to expire. A second call does nothing."""
        pushing, claim = self._pushing, self._claim
        if claim.has_ended:
            return
        try:
            if pushing:
                pushing[1].stop()
                self.flush(is_last=True)
            try:
                claim.release()
            except RewindError as error:
                warn(self._bucket.name, f"The next turn must wait until this one's claim has expired. {error}")
        finally:
            claim.abandon()
            if self._run_id:
                with suppress(OSError):
                    self._last_claim(self._run_id).write_text(str(claim.number))

    def _push(self, pusher: Pusher) -> Sent:
        with closing(Store(self._store, create=False)) as store:
            return pusher.push(store)

    def _last_claim(self, run_id: str) -> Path:
        """Spares a listing of all the claims that there ever were."""
        return cache_file(self._store, run_id, self._bucket.address, ".claim")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Unsound as error:
            raise RewindError(
                f"The copy of {self._bucket.name} in {self._bucket.address.url} is damaged or unsafe: {error}. "
                "Nothing was run. Mend the mirror, or give the run another."
            ) from None
