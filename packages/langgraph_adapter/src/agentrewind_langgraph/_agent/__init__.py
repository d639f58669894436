"""The coding agent behind `agentrewind run` and `agentrewind demo`."""
