"""The built-in listener: warnings go to the log, and the progress of a long checkpoint to stderr."""

import logging
import sys

from agentrewind._hooks import Event, hookimpl
from agentrewind._text import printable, size


@hookimpl
def agentrewind_event(event: Event) -> None:
    if event.kind == "warning":
        logging.getLogger("agentrewind").warning("AgentRewind: %s", printable(event.data["message"]))
    elif event.kind == "progress":
        done, total = size(event.data["done"]), size(event.data["total"])
        print(f"AgentRewind: saving the workspace, {done} of {total}", file=sys.stderr, flush=True)
