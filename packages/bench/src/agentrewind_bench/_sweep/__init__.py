"""Many episodes: which are still to run, where they run, and where their results go."""
