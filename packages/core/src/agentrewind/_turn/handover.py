"""Keeps a turn fit to be taken over by another replica. Without `replicas` it does nothing."""

from agentrewind._run.live import LiveRun
from agentrewind._store.state import ContextDue


class Handover:
    def __init__(self, run: LiveRun) -> None:
        self._run = run
        self._has_step = False
        self._mirrored: object = None

    def require_claim(self) -> None:
        """Call before anything of the agent's runs, and before files move."""
        if self._run.replica:
            self._run.replica.require_claim()

    def secure(self, *, at_step: bool = False) -> None:
        """Wait for the mirror if it lacks what a kill must not lose. Ordinary steps get there in the background.

        That is: that the turn is open, its first checkpoint with the user's message, each rewind with its lesson and
        its cost, that a person has answered a call, and each outside effect before it happens.
        """
        run = self._run
        if not run.replica:
            return
        self._has_step |= at_step
        is_due = isinstance(run.turn.pending, ContextDue)
        needed = (self._has_step, len(run.history.rewinds), is_due, len(run.history.effects), run.turn.answered)
        if needed != self._mirrored:
            run.replica.flush()
            self._mirrored = needed
        run.replica.require_claim()
