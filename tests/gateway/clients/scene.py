"""A real agent behind `agentrewind wrap`, with an empty environment, a scratch home and a scripted model."""

import json
import os
import re
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from tests.command import COMMAND, in_process
from tests.script import WIRES, ScriptedModel

KEY = "sk-dummy-0123456789abcdef"
_ENVIRONMENTS = Path(__file__).parents[3] / ".venv-clients"


def installed(pattern):
    (path,) = _ENVIRONMENTS.glob(pattern)
    return str(path)


class Model(ScriptedModel):
    """Only the main conversation follows `script`, and only its requests are in `requests`."""

    def __init__(self, wire):
        super().__init__(wire=wire)
        self.key = KEY
        self.subagent, self.summary = [], "<summary>THE SUMMARY of all that has happened so far.</summary>"
        self.spare = []
        """What to say if the client asks again after the script has ended."""
        self.others = {"subagent": [], "compaction": [], "aside": []}
        self._current = threading.local()

    def answer(self, request):
        kind = _kind(self._current.headers)
        if kind == "main":
            self.script += self.spare if not self.script else []
            return super().answer(request)
        self.others[kind].append(request)
        reply = self.subagent.pop(0) if kind == "subagent" else self.summary if kind == "compaction" else "A title"
        return reply(request) if callable(reply) else reply

    def said(self, request):
        return WIRES[self.wire]().conversation(request)

    def _respond(self, method, path, headers, data):
        self._current.headers = headers
        return super()._respond(method, path, headers, data)


def _kind(headers):
    if "x-openai-subagent" in headers or "x-claude-code-agent-id" in headers:
        return "subagent"
    codex = json.loads(headers.get("x-codex-turn-metadata", "{}"))
    if codex.get("thread_source") == "thread_title":
        return "aside"
    kind = headers.get("x-claude-code-request-class") or codex.get("request_kind", "main")
    return {"main": "main", "turn": "main", "compaction": "compaction"}.get(kind, "aside")


class Scene:
    def __init__(self, model, tmp_path, variables):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these with `make test-clients`."
        self.model, self.workspace, self.home = model, tmp_path / "workspace", tmp_path / "home"
        self.home.mkdir()
        self.data = self.workspace / "data/rows.txt"
        self.data.parent.mkdir(parents=True)
        self.data.write_text("precious\n")
        (self.workspace / ".gitignore").write_text("data/\n")
        (self.workspace / "app.py").write_text("v1\n")
        subprocess.run(["git", "init", "-q"], cwd=self.workspace, check=True)
        store = os.environ["AGENTREWIND_STORE"]
        self.variables = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "AGENTREWIND_STORE": store, **variables}
        self.options = ["--name", "run"]
        self._socket = str(tmp_path / "tmux")

    def wrapped(self, command):
        flag = "--anthropic-upstream" if self.model.wire == "anthropic" else "--upstream"
        return [COMMAND, "wrap", flag, self.model.url, *map(str, self.options), "--", *map(str, command)]

    def play(self, command, *script):
        """Gives the main conversation's requests, each as a list of Said."""
        self.model.script[:], self.model.requests[:] = script, []
        options = {"cwd": self.workspace, "env": self.variables, "stdin": subprocess.DEVNULL, "timeout": 120}
        self.done = subprocess.run(self.wrapped(command), capture_output=True, text=True, **options)
        assert self.done.returncode == 0, self.done.stdout + self.done.stderr[-800:]
        assert not self.model.script, self.done.stdout + self.done.stderr[-800:]
        return self.model.conversations

    def log(self):
        return json.loads(in_process("log", "run", "--json"))

    @contextmanager
    def in_terminal(self, command, *script):
        self.model.script[:], self.model.requests[:] = script, []
        self._tmux("new-session", "-d", "-x", "160", "-y", "60", "-c", self.workspace, *self.wrapped(command))
        try:
            yield
        finally:
            self._tmux("kill-server", check=False)
            self.wait(lambda: self.log()["state"] != "live")

    def type(self, text):
        self._tmux("send-keys", "-l", text)
        self.see(re.escape(text))
        # An Enter that follows at once counts as pasted.
        time.sleep(0.3)
        self.press("Enter")

    def press(self, key):
        self._tmux("send-keys", key)

    def see(self, pattern):
        self.wait(lambda: re.search(pattern, self.screen))

    @property
    def screen(self):
        return self._tmux("capture-pane", "-p", check=False)

    def wait(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, self.screen
            time.sleep(0.1)

    def _tmux(self, *words, check=True):
        command = ["tmux", "-u", "-S", self._socket, *map(str, words)]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True, check=check).stdout


def text_of(conversation):
    return repr([(each.text, each.calls) for each in conversation])
