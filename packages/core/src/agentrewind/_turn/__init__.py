"""The agent's side, the same for every harness: tools, memory, checks, stall signals and the budget."""
