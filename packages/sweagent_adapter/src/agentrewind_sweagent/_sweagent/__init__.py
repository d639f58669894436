"""The adapter for SWE-agent."""
