"""One agent on one task with one strategy, watched from outside."""
