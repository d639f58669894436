"""For the conformance suite: a client that keeps its own history in a file, behind the gateway."""

import json
from pathlib import Path

import anthropic
import openai

from agentrewind import RewindError, plugins
from tests.conformance.harnesses import Dialect
from tests.gateway.support import wrapped
from tests.script import WIRES


class Translated(Dialect):
    needs_usage = True

    def __init__(self, wire):
        self.wire = wire

    def as_chat(self, request):
        """The strict server has already held it to its own format's rules."""
        if self.wire == "chat":
            return request
        messages, open_calls = [], []
        for said in WIRES[self.wire]().conversation(request):
            message = {"role": said.role, "content": said.text, "reasoning": said.reasoning}
            if said.calls:
                open_calls = [f"{len(messages)}-{index}" for index in range(len(said.calls))]
                message["tool_calls"] = [
                    {"id": id, "function": call} for id, call in zip(open_calls, said.calls, strict=True)
                ]
            messages.append(message | ({"tool_call_id": open_calls.pop(0)} if said.role == "tool" else {}))
        return {"messages": messages, "tools": [{"function": each} for each in request["tools"]]}


def dialect(wire, _, state):
    return Translated(wire)


class Ending:
    status = None

    @plugins.hookimpl
    def agentrewind_event(self, event):
        if event.kind == "end":
            self.status = event.data["status"]


def conformance_turn(wire, mode, url, workspace, state, config, text):
    path, ending = Path(state, "history.json"), Ending()
    plugins.register(ending)
    try:
        with wrapped(wire, url, workspace, config) as gateway:
            talker = gateway.talker(mode == "streamed", json.loads(path.read_text()) if path.exists() else ())
            talker.work(text, workspace, lambda: path.write_text(json.dumps(talker.history)))
    except (anthropic.APIError, openai.APIError) as error:
        # The gateway can only say so to its client.
        if "AgentRewind: " in str(error):
            raise RewindError(str(error)) from error
        raise
    finally:
        plugins.unregister(ending)
    return ending.status
