"""The ways in which a transfer is refused."""

from agentrewind._errors import RewindError


class Unsound(RewindError):
    """What a mirror holds is damaged or unsafe. The message is a clause, for whoever knows which mirror it is."""


class Conflict(RewindError):
    """A push would overwrite what another writer has sent."""


class ClaimLost(Conflict):
    """Another replica has taken the run over, or may have."""
