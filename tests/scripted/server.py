"""A model provider on loopback. It replies from a script, and refuses what the real service refuses."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.scripted.anthropic import Anthropic
from tests.scripted.cache import tokens_in
from tests.scripted.chat import Chat
from tests.scripted.deepseek import DeepSeek
from tests.scripted.gemini import Gemini
from tests.scripted.gemini_chat import GeminiChat
from tests.scripted.mistral import Mistral
from tests.scripted.ollama import Ollama
from tests.scripted.responses import Responses
from tests.scripted.wire import Draft, Refusal, Request, characters
from tests.scripted.words import Dropped, Failure, Hangup, Raw, Tokens

WIRES = {
    "chat": Chat,
    "deepseek": DeepSeek,
    "gemini-chat": GeminiChat,
    "mistral": Mistral,
    "responses": Responses,
    "anthropic": Anthropic,
    "gemini": Gemini,
    "ollama": Ollama,
}


class ScriptedModel:
    """A script holds texts, Calls, lists of Calls and the other words.

    A function in it is handed the request, and runs while the agent waits for its model. On Chat Completions, a dict
    is sent as the message.
    """

    usage = None
    """If set, the token counts that each reply reports, in the provider's own fields."""
    key = None
    """If set, the only key that is accepted."""
    context_limit = None
    """If set, the most tokens that a prompt may have. A token is four characters."""

    def __init__(self, script=(), wire="chat"):
        self.script = list(script)
        self.wire = wire
        self.metered = wire != "chat"
        """Whether replies report the tokens that were counted."""
        self.requests = []
        """The body of each request that reached the script."""
        self.headers = []
        """The headers of every request, refused or not."""
        self.refusals = []
        """The message of each refusal by a rule."""
        self.overflows = 0
        """How many prompts were too long."""
        self.issued = []
        """For each reply, the reasoning, signatures and encrypted items that it carried."""
        self.spent = []
        """For each reply, its Tokens."""
        self._format = WIRES[wire]()
        self.waived = self._format.waived
        """What the real service lets through, though the model loses its reasoning by it."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.respond = self._respond
        self.url = f"http://127.0.0.1:{self._server.server_port}{self._format.base}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def conversations(self):
        """Each of the requests as a list of Said."""
        return [self._format.conversation(body) for body in self.requests]

    def answer(self, request):
        """The script's next word. Only a request that passed the rules comes here."""
        self.requests.append(request)
        reply = self.script.pop(0) if self.script else Failure(400, "The script has ended.")
        while callable(reply):
            reply = reply(request)
        return reply

    def _respond(self, method, path, headers, data):
        """A Raw, which may be Dropped, or a Hangup, and any further headers."""
        self.headers.append(headers)
        wire = self._format
        if method != "POST" or not re.fullmatch(wire.base + wire.path, path.partition("?")[0]):
            return wire.refuse(Refusal(f"Invalid URL ({method} {path})", 404)), {}
        if self.key is not None and wire.key(headers) != self.key:
            return wire.refuse(wire.bad_key), {}
        try:
            request, prompt = self._read(path, headers, data)
        except Refusal as refusal:
            self.refusals.append(refusal.message)
            return wire.refuse(refusal), {}
        limit = wire.window(request.body, self.context_limit)
        if limit is not None and tokens_in(prompt) > limit:
            self.overflows += 1
            if response := wire.overflow(request, tokens_in(prompt), limit):
                return response, {}
            prompt = wire.truncated(request.body, limit)
        try:
            reply = self.answer(request.body)
            if isinstance(reply, Dropped):
                return Dropped(self._reply(request, prompt, reply.reply), reply.share), {}
            if not isinstance(reply, Failure | Raw | Hangup):
                return self._reply(request, prompt, reply), {}
        except Exception as error:
            reply = Failure(400, f"The script failed: {error!r}")
        if isinstance(reply, Failure):
            return wire.refuse(Refusal(reply.message, reply.status)), reply.headers
        return reply, {}

    def _read(self, path, headers, data):
        try:
            request = Request(path, headers, json.loads(data))
            self._format.check(request)
            return request, self._format.prompt(request.body)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # Each service has its own words for a body of the wrong shape. None accepts one.
            raise Refusal(f"The request has the wrong shape: {error!r}") from error

    def _reply(self, request, prompt, word):
        wire = self._format
        if isinstance(word, dict):
            reply, issued, size = wire.verbatim(word), [], len(json.dumps(word))
        else:
            draft = wire.constrain(request.body, Draft.of(word))
            (reply, issued), size = wire.write(request, draft), characters(draft.text, draft.calls)
        cached, written = wire.cache.use(prompt)
        tokens = Tokens(tokens_in(prompt), cached, size // 4 + 1)
        self.issued.append(issued)
        self.spent.append(tokens)
        if self.usage:
            # A test that names the counts wants them reported, whether or not the client asks for them in a stream.
            request = request._replace(body=request.body | {"stream_options": {"include_usage": True}})
        return wire.send(request, reply, self.usage or (wire.usage(tokens, written) if self.metered else None))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        data = self.rfile.read(int(headers.get("content-length", 0)))
        response, more = self.server.respond(self.command, self.path, headers, data)
        if isinstance(response, Hangup):
            return
        response, share = (response.reply, response.share) if isinstance(response, Dropped) else (response, 1)
        body = response.body.encode() if isinstance(response.body, str) else response.body
        self.send_response(response.status)
        for name, value in {"Content-Type": response.content_type, "Content-Length": len(body), **more}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: round(len(body) * share)])

    do_GET = do_POST

    def log_message(self, *_):
        pass
