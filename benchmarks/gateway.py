"""What `agentrewind wrap` adds to a request, with a provider that takes no time.

The provider, the gateway and the client each have a process. Run as a module, this file is one of the last two.
"""

import json
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

WIRES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
SIZES = {"200 KB": 200_000, "10 MB": 10_000_000}
_STEPS = 31
_SOURCE = Path(__file__).read_text()

type _Json = dict[str, Any]


@dataclass
class Cost:
    direct: float
    through: float
    checkpoint: float
    beyond: float
    json: float
    memory_at_rest: int
    memory_added: int


def measure(scratch: Path, wire: str, size: int) -> Cost:
    (scratch / "workspace").mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Provider) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        url, module = f"http://127.0.0.1:{provider.server_port}", [sys.executable, "-m", __name__]
        options = ["--upstream", f"{url}/v1", "--anthropic-upstream", url, "--workspace", f"{scratch}/workspace"]
        client = [*module, "client", str(scratch), wire, str(size), url]
        command = [*module, "gateway", str(scratch), "wrap", *options, "--store", f"{scratch}/store", "--", *client]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
        provider.shutdown()
    (at_rest, steps), (peak, calls) = (
        json.loads((scratch / name).read_text()) for name in ("client.json", "gateway.json")
    )
    rows = []
    for direct, start, end, parsing in steps[1:]:
        checkpoint = sum(until - since for since, until in calls if start <= since and until <= end)
        rows.append((direct, end - start, checkpoint, end - start - direct - checkpoint, parsing))
    direct, through, checkpoint, beyond, parsing = map(median, zip(*rows, strict=True))
    return Cost(direct, through, checkpoint, beyond, parsing, at_rest, peak - at_rest)


def _step(wire: str, number: int, result: str = "") -> list[_Json]:
    """A call, and its result."""
    id, given = f"call_{number}", {"command": f"cat file{number}"}
    if wire == "anthropic":
        use = {"type": "tool_use", "id": id, "name": "shell", "input": given}
        answer = {"type": "tool_result", "tool_use_id": id, "content": result}
        return [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    function = {"name": "shell", "arguments": json.dumps(given)}
    if wire == "responses":
        return [
            {"type": "function_call", "call_id": id, **function},
            {"type": "function_call_output", "call_id": id, "output": result},
        ]
    call = {"id": id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


def _events(wire: str, call: _Json) -> list[_Json]:
    if wire == "chat":
        delta = call | {"tool_calls": [call["tool_calls"][0] | {"index": 0}]}
        return [{"id": "1", "choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls"}]}]
    if wire == "responses":
        item = [{"type": f"response.output_item.{each}", "output_index": 0, "item": call} for each in ("added", "done")]
        ends = [{"type": f"response.{each}", "response": {"id": "1"}} for each in ("created", "completed")]
        return [ends[0], *item, ends[1]]
    return [
        {"type": "message_start", "message": {}},
        {"type": "content_block_start", "index": 0, "content_block": call["content"][0]},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        {"type": "message_stop"},
    ]


class _Provider(BaseHTTPRequestHandler):
    """It reads the body, and parses none of it."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        wire = next(name for name, path in WIRES.items() if path == self.path)
        events = _events(wire, _step(wire, int(self.headers["X-Step"]))[0])
        body = "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode()
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)


def _client(scratch: Path, wire: str, size: int, direct: str) -> None:
    """Each step rewrites a file, and adds a call and 2 KB of source code to the conversation."""
    numbers, choose, at_rest = count(), random.Random(0).randrange, _memory(os.getppid(), "VmRSS")

    def step(number: int) -> list[_Json]:
        return _step(wire, number, _SOURCE[(start := choose(len(_SOURCE) - 2_000)) : start + 2_000])

    history: list[_Json] = [{"role": "user", "content": "Go."}]
    each = len(json.dumps(step(0)))
    history += [item for _ in range(size // each - _STEPS // 2) for item in step(next(numbers))]
    tool = {"type": "function", "name": "shell", "function": {"name": "shell"}}
    body = {"model": "m", "stream": True, "tools": [tool], "input" if wire == "responses" else "messages": history}
    bases = [urlsplit(direct), urlsplit(os.environ["ANTHROPIC_BASE_URL" if wire == "anthropic" else "OPENAI_BASE_URL"])]
    connections, rows = [HTTPConnection(base.netloc) for base in bases], []
    for _ in range(_STEPS + 1):
        data, number, times = json.dumps(body).encode(), next(numbers), [time.monotonic()]
        for base, connection in zip(bases, connections, strict=True):
            connection.request("POST", base.path.removesuffix("/v1") + WIRES[wire], data, {"X-Step": str(number)})
            if f"call_{number}".encode() not in (answer := connection.getresponse().read()):
                raise AssertionError(answer)
            times.append(time.monotonic())
        # The gateway tidies up after its reply, and there may be few cores.
        time.sleep(0.01)
        started = time.monotonic()
        json.dumps(json.loads(data)).encode()
        rows.append((times[1] - times[0], times[1], times[2], time.monotonic() - started))
        (scratch / "workspace/edited").write_text(str(number))
        history += step(number)
    (scratch / "client.json").write_text(json.dumps([at_rest, rows]))


def _gateway(scratch: Path, arguments: list[str]) -> None:
    """The real command, with a clock around the calls in which the core saves the step."""
    from agentrewind._cli.main import main
    from agentrewind._turn.work import Work
    from agentrewind.adapter import Turn

    calls: list[tuple[float, float]] = []

    def timed(method: Callable[..., object]) -> Callable[..., object]:
        @wraps(method)
        def call(*args: object) -> object:
            started = time.monotonic()
            result = method(*args)
            calls.append((started, time.monotonic()))
            return result

        return call

    for owner, name in ((Turn, "before_model"), (Turn, "look"), (Work, "begin")):
        setattr(owner, name, timed(getattr(owner, name)))
    sys.argv[1:] = arguments
    with suppress(SystemExit):
        main()
    (scratch / "gateway.json").write_text(json.dumps([_memory(os.getpid(), "VmHWM"), calls]))


def _memory(pid: int, kind: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(kind))


if __name__ == "__main__":
    role, directory, *rest = sys.argv[1:]
    if role == "gateway":
        _gateway(Path(directory), rest)
    else:
        _client(Path(directory), rest[0], int(rest[1]), rest[2])
