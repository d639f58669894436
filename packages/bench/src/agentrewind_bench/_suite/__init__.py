"""A suite of tasks: reading it, running its scripts and verifiers, and admitting its tasks."""
