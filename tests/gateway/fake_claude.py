"""Sends Claude Code's headers and has its `Bash` tool, but starts at once: `fake_claude.py [APPROVAL [stay]]`.

With APPROVAL, it makes APPROVAL.asked before each command, and waits for that file to go. `stay` does so last, too.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

HEADERS = {"anthropic-version": "1", "x-claude-code-session-id": "1", "x-claude-code-request-class": "main"}


def ask(messages, headers=HEADERS):
    body = {"model": "m", "max_tokens": 9, "tools": [{"name": "Bash", "input_schema": {}}], "messages": messages}
    with urlopen(
        Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json.dumps(body).encode(), headers)
    ) as reply:
        return json.load(reply)["content"]


def wait():
    (asked := Path(sys.argv[1] + ".asked")).touch()
    while asked.exists():
        time.sleep(0.01)


def run(call):
    if sys.argv[1:]:
        wait()
    if call["name"] != "Bash":
        Path(call["input"]["path"]).write_text("in the client's own process")
        time.sleep(0.5)
        return "Written."
    return subprocess.run(["bash", "-c", call["input"]["command"]], capture_output=True, text=True).stdout or "Nothing."


history = [{"role": "user", "content": f"The task of process {os.getpid()}."}]
while (content := ask(history))[-1]["type"] == "tool_use":
    calls = [each for each in content if each["type"] == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": each["id"], "content": run(each)} for each in calls]
    history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
if sys.argv[2:]:
    wait()
