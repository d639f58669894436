"""A running Docker container as a sandbox."""
