"""An OpenAI-compatible server on loopback that replies from a script. The demo and the tests use it."""

import json
import threading
import uuid
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self


class Call(NamedTuple):
    tool: str
    arguments: Mapping[str, Any]


class Failure(NamedTuple):
    status: int
    message: str


type Reply = str | Call | list[Call] | Failure | Callable[[dict[str, Any]], Reply]
"""A function is handed the request, and runs while the agent waits for its model."""


class ScriptedModel:
    usage: Mapping[str, Any] | None = None
    """The token counts that each reply reports."""

    def __init__(self, script: Iterable[Reply] = ()) -> None:
        self.script = list(script)
        self.requests: list[dict[str, Any]] = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request: dict[str, Any]) -> dict[str, Any] | Failure:
        self.requests.append(request)
        reply = self.script.pop(0) if self.script else Failure(400, "The script has ended.")
        try:
            while callable(reply):
                reply = reply(request)
        except Exception as error:
            return Failure(400, f"The script failed: {error!r}")
        if isinstance(reply, Failure):
            return reply
        if isinstance(reply, str):
            return {"role": "assistant", "content": reply}
        calls = [
            {
                "index": index,
                "id": f"call_{uuid.uuid4().hex[:12]}",
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate([reply] if isinstance(reply, Call) else reply)
        ]
        return {"role": "assistant", "content": None, "tool_calls": calls}


class _Server(ThreadingHTTPServer):
    model: ScriptedModel


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        message = self.server.model.answer(request)
        if isinstance(message, Failure):
            self._send(message.status, "application/json", json.dumps({"error": {"message": message.message}}))
            return
        choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        body = {"id": f"reply-{uuid.uuid4().hex}", "created": 0, "model": request["model"]}
        if usage := self.server.model.usage:
            body["usage"] = usage
        if request.get("stream"):
            chunk = body | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
            self._send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")
        else:
            whole = body | {"object": "chat.completion", "choices": [choice | {"message": message}]}
            self._send(200, "application/json", json.dumps(whole))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        pass
