"""Refuses, on import, an SDK that cannot go back. The other modules would fail on it with less to say."""

from importlib.metadata import version

from openhands.sdk import LocalConversation

from agentrewind import RewindError

if not hasattr(LocalConversation, "navigate_to"):
    raise RewindError(
        f"openhands-sdk {version('openhands-sdk')} has no `navigate_to`, so its conversations cannot go back. "
        "AgentRewind needs 1.34.0 or later: pip install --upgrade openhands-sdk openhands-tools"
    )
