"""The plugin's MCP server. OpenHands starts it only where the in-process piece is missing, and it says so."""

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError

_DESCRIPTION = "Unavailable here, as AgentRewind is not loaded. Calling it says how the user can load it."
_MISSING = (
    "Nothing was rewound, and no checkpoints are being saved: AgentRewind's in-process piece is not loaded. "
    "Tell the user to start the agent server with `--import-modules agentrewind_openhands.activate`, or to add "
    "`import agentrewind_openhands.activate` to their SDK program."
)

server = FastMCP("agentrewind")


@server.tool(description=_DESCRIPTION)
def list_checkpoints(before: int | None = None) -> str:
    raise ToolError(_MISSING)


@server.tool(description=_DESCRIPTION)
def rewind(checkpoint: int, lesson: str, keep: list[str] | None = None) -> str:
    raise ToolError(_MISSING)


if __name__ == "__main__":
    server.run(show_banner=False, log_level="CRITICAL")
