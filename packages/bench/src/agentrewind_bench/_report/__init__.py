"""`agentrewind bench report`."""
