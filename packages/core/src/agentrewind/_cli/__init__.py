"""The `agentrewind` command. docs/command.md describes it."""
