"""Listens on loopback, in a thread of its own. It refuses what it must, and hands the rest to an `Exchange`."""

import asyncio
import json
import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from agentrewind_gateway._clients.client import TOKEN_HEADER, Provider, Purpose
from agentrewind_gateway._exchange import Exchange, Refusal, refusal
from agentrewind_gateway._session import Session, Ticket
from agentrewind_gateway._upstream import MOUNTS, Upstream
from agentrewind_gateway._wires.anthropic import Anthropic
from agentrewind_gateway._wires.chat import Chat
from agentrewind_gateway._wires.responses import Responses
from agentrewind_gateway._wires.wire import Json, Wire

log = logging.getLogger("agentrewind")

LARGEST_BODY = 64 << 20
_SECONDS_BETWEEN_LOOKS = 0.1
_CHAT, _RESPONSES, _ANTHROPIC = Chat(), Responses(), Anthropic()
_ENDPOINTS: dict[tuple[Provider, str], tuple[Wire, Purpose | None]] = {
    ("openai", "/chat/completions"): (_CHAT, None),
    ("openai", "/responses"): (_RESPONSES, None),
    ("openai", "/responses/compact"): (_RESPONSES, "compaction"),
    ("openai", "/responses/input_tokens"): (_RESPONSES, "aside"),
    ("anthropic", "/v1/messages"): (_ANTHROPIC, None),
    ("anthropic", "/v1/messages/count_tokens"): (_ANTHROPIC, "aside"),
}
"""Those that get a conversation."""


class Server:
    def __init__(self, upstreams: Mapping[Provider, Upstream]) -> None:
        self.token = secrets.token_hex(16)
        self._upstreams = upstreams
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._worker = ThreadPoolExecutor(1, "agentrewind-session")

    def close(self) -> None:
        self._socket.close()
        self._worker.shutdown()

    def base_url(self, provider: Provider) -> str:
        """The token is in the path, as a base URL is all that most clients can be given."""
        return f"{self.address}/{self.token}{MOUNTS[provider]}"

    def call[T](self, work: Callable[[], T]) -> T:
        """In the session's thread."""
        return self._worker.submit(work).result()

    @contextmanager
    def serving(self, session: Session) -> Iterator[None]:
        loop, ended = asyncio.new_event_loop(), asyncio.Event()
        thread = threading.Thread(target=loop.run_until_complete, args=[self._serve(session, ended)], daemon=True)
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(ended.set)
            thread.join()
            loop.close()

    async def _serve(self, session: Session, ended: asyncio.Event) -> None:
        client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
            skip_auto_headers=("User-Agent", "Content-Type"),
        )

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            return await self._handle(request, session, client)

        # Its own log would show the path, which has the token.
        silent = logging.Logger("aiohttp", logging.CRITICAL)
        server = web.Server(handle, handler_cancellation=True, access_log=None, logger=silent)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        async with client:
            await runner.setup()
            await web.SockSite(runner, self._socket).start()
            watching = asyncio.create_task(self._watch(session))
            await ended.wait()
            watching.cancel()
            await runner.cleanup()

    async def _watch(self, session: Session) -> None:
        def watch() -> float:
            started = time.monotonic()
            try:
                session.driver.watch()
            except Exception as error:
                log.warning("AgentRewind: The files could not be watched. %s", error)
            return time.monotonic() - started

        seconds = 0.0
        while True:
            # Where a look takes long, as without inotify, it must not take a core.
            await asyncio.sleep(max(_SECONDS_BETWEEN_LOOKS, min(10 * seconds, 2), seconds))
            seconds = await asyncio.wrap_future(self._worker.submit(watch))

    async def _handle(
        self, request: web.BaseRequest, session: Session, client: aiohttp.ClientSession
    ) -> web.StreamResponse:
        wire: Wire = _ANTHROPIC if MOUNTS["anthropic"] in request.path else _CHAT
        try:
            provider, path = self._route(request)
            data = await _body(request)
            exchange = Exchange(request, client, self._upstreams[provider], path, self._worker, session)
            if request.method != "POST" or (provider, path.rstrip("/")) not in _ENDPOINTS:
                return await exchange.pass_through(bytes(data))
            wire, purpose = _ENDPOINTS[provider, path.rstrip("/")]
            port = request.transport.get_extra_info("peername")[1] if request.transport else 0
            ticket = Ticket(wire, _parsed(data), request.headers, port, purpose)
            return await exchange.converse(ticket)
        except Refusal as error:
            return refusal(wire, error)

    def _route(self, request: web.BaseRequest) -> tuple[Provider, str]:
        path, token = request.rel_url.raw_path, request.headers.get(TOKEN_HEADER)
        if token is None:
            token, _, rest = path[1:].partition("/")
            path = f"/{rest}"
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            raise Refusal(
                401, "AgentRewind's token is missing or wrong. Use the base URL that `wrap` gave its command."
            )
        if "upgrade" in request.headers and request.headers["upgrade"].lower() == "websocket":
            raise Refusal(426, "AgentRewind does not carry WebSockets. Use HTTP.")
        for provider in self._upstreams:
            rest = path.removeprefix(MOUNTS[provider])
            if rest != path and rest[:1] in ("", "/") and ".." not in unquote(rest).split("/"):
                return provider, rest
        raise Refusal(404, "AgentRewind has no upstream for this path.")


async def _body(request: web.BaseRequest) -> bytearray:
    too_large = Refusal(413, f"The request is larger than AgentRewind's limit of {LARGEST_BODY >> 20} MiB.")
    if (request.content_length or 0) > LARGEST_BODY:
        raise too_large
    data = bytearray()
    try:
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > LARGEST_BODY:
                raise too_large
    except web.RequestPayloadError as error:
        raise Refusal(400, "The request's body could not be decoded.") from error
    return data


def _parsed(data: bytearray) -> Json:
    """Empties `data`, which may be large."""
    try:
        text = data.decode("utf-8-sig")
        data.clear()
        body = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The request is not valid JSON: {error}.") from error
    if not isinstance(body, dict):
        raise Refusal(400, "The request is not a JSON object.")
    return body
