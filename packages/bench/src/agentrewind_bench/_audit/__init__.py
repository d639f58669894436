"""`agentrewind audit`: whether a failure monitor is worth acting on."""
