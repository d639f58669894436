"""Gives a copy of a run a workspace of its own, for `fork` and `pull`."""
