"""AgentRewind for SWE-agent, through its YAML, and for mini-swe-agent, through `agentrewind_sweagent.mini`."""

__all__: list[str] = []
