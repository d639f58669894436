"""The file engine: capture a directory, plan the way back to an earlier state of it, and take it."""
