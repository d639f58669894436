"""What is known about particular agents: how to point each at the gateway, and how to read its requests."""

import os
from collections.abc import Mapping

from agentrewind_gateway._clients.claude import Claude
from agentrewind_gateway._clients.client import Client
from agentrewind_gateway._clients.codex import Codex
from agentrewind_gateway._clients.openhands import OpenHands

UNKNOWN = Client()
KNOWN = (Claude(), Codex(), OpenHands())


def started_by(program: str) -> Client:
    return next((each for each in KNOWN if each.program == os.path.basename(program)), UNKNOWN)


def sender_of(headers: Mapping[str, str], started: Client) -> Client:
    """A known client may be started by a script, and any client may run a program that calls the model too."""
    named = (each for each in KNOWN if each.session_header and each.session_header in headers)
    return next(named, UNKNOWN if started.session_header else started)
