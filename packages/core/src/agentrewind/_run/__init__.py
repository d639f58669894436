"""Checkpoint, rewind and undo: the only place that coordinates context and parts."""
