"""Failures that say nothing about the agent."""

from agentrewind import RewindError


class InfrastructureError(RewindError):
    """The episode has no outcome, and is run again when the sweep resumes."""


class VerifierError(InfrastructureError):
    """It concerns one task, so the sweep goes on with the others."""


class TooLarge(InfrastructureError):
    """Unless it is the agent that made it so."""
