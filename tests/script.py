"""Words for writing a model's script, and for reading the requests that it got."""

from tests.scripted.server import WIRES, ScriptedModel
from tests.scripted.words import Blocked, Call, CutOff, Dropped, Failure, Hangup, Malformed, Raw, Said, Tokens

__all__ = [
    "WIRES",
    "Blocked",
    "Call",
    "CutOff",
    "Dropped",
    "Failure",
    "Hangup",
    "Malformed",
    "Raw",
    "Said",
    "ScriptedModel",
    "Tokens",
]

LIST = Call("list_checkpoints", {})


def sh(command):
    return Call("shell", {"command": command})


def rewind(checkpoint, lesson="That was the wrong way.", **more):
    return Call("rewind", {"checkpoint": checkpoint, "lesson": lesson, **more})


def read(checkpoint, path, **more):
    return Call("read_checkpoint", {"checkpoint": checkpoint, "path": path, **more})


def find_break(command, **more):
    return Call("find_break", {"command": command, **more})


def give_up(reason="It cannot be done."):
    return Call("give_up", {"reason": reason})


def meanwhile(action, reply):
    """Does something while the agent waits for this reply."""

    def respond(request):
        action()
        return reply

    return respond


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def last(request):
    return text_of(request["messages"][-1])


def everything(request):
    return "\n".join(map(text_of, request["messages"]))


def unmerged(request):
    """OpenHands sends consecutive user messages as the parts of one."""
    messages = []
    for message in request["messages"]:
        merged = message["role"] == "user" and isinstance(message["content"], list)
        messages += [message | {"content": part["text"]} for part in message["content"]] if merged else [message]
    return request | {"messages": messages}


def assert_no_orphans(request):
    """Providers refuse a call without a result, and a result without a call."""
    open_calls = set()
    for message in request["messages"]:
        if message["role"] == "tool":
            open_calls.remove(message["tool_call_id"])
        else:
            assert not open_calls, request["messages"]
            open_calls = {call["id"] for call in message.get("tool_calls") or ()}
    assert not open_calls, request["messages"]
