# mini -c mini.yaml -c examples/mini-rewind.yaml
# agentrewind mini swebench -c swebench.yaml -c examples/mini-rewind.yaml ...
agent:
  agent_class: agentrewind_sweagent.mini.InteractiveRewindAgent
  rewind:
    max_rewinds: 10
    # checks:
    #   - python -m pytest -q
