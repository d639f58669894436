# agentrewind sweagent run --config config/default.yaml --config examples/sweagent-rewind.yaml ...
rewind:
  # Some of them read, write and run things past any guard on the agent's own commands, so they are off by default.
  tools: all
  max_rewinds: 10
  # checks:
  #   - python -m pytest -q
