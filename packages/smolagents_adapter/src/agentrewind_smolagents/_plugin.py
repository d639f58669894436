from agentrewind.plugins import hookimpl


@hookimpl
def agentrewind_harnesses() -> dict[str, str]:
    return {"smolagents": ">=1.26,<1.27"}
