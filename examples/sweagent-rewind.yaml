# agentrewind sweagent run --config config/default.yaml --config examples/sweagent-rewind.yaml ...
rewind:
  max_rewinds: 10
  # checks:
  #   - python -m pytest -q
