"""The adapter for mini-swe-agent."""
