"""A machine that a harness reaches through its own API, one command at a time."""
