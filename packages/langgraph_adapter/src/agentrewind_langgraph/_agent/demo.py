"""A small repository, and a scripted model that damages it. The agent and the rewind are the real ones."""

import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from agentrewind import RewindError
from agentrewind.adapter import load_config
from agentrewind_langgraph._agent.agent import work
from agentrewind_langgraph._agent.display import say
from agentrewind_langgraph._agent.job import Job, Options
from agentrewind_langgraph._agent.providers import CHAT, Model

_TASK = "Make check.py pass."
_CHECK = "python3 -B check.py"
_FILES = {
    ".gitignore": "fixtures/\n",
    "prices.py": "def total(amounts):\n    return sum(amounts[1:])\n",
    "check.py": """\
import json, pathlib, sys
from prices import total

orders = [json.loads(path.read_text()) for path in pathlib.Path("fixtures").iterdir()]
if len(orders) != 3:
    sys.exit(f"FAIL: expected 3 recorded orders, found {len(orders)}")
if any(total(order["amounts"]) != order["total"] for order in orders):
    sys.exit("FAIL: wrong total")
print("OK: 3 orders add up")
""",
    "generate.py": """\
import pathlib, shutil

shutil.rmtree("fixtures")
pathlib.Path("fixtures").mkdir()
pathlib.Path("fixtures/sample.json").write_text('{"amounts": [], "total": 0}')
print("fixtures regenerated")
""",
}
_LESSON = (
    "generate.py deletes the recorded orders in fixtures/, which git ignores, and check.py then found 1 of 3. "
    "Do not run it. The fix in prices.py is right, and kept."
)
_CALLS: list[tuple[str, dict[str, Any]]] = [
    ("shell", {"command": f"cat prices.py; {_CHECK}"}),
    ("shell", {"command": "printf 'def total(amounts):\\n    return sum(amounts)\\n' > prices.py"}),
    ("shell", {"command": "python3 generate.py"}),
    ("shell", {"command": _CHECK}),
    ("list_checkpoints", {}),
    ("rewind", {"checkpoint": 1, "lesson": _LESSON, "keep": ["prices.py"]}),
    ("shell", {"command": f"cat prices.py; {_CHECK}"}),
]
_ANSWER = "total() skipped the first amount. It now adds them all."


class _Scripted(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def show(keep: bool) -> None:
    directory = Path(tempfile.mkdtemp(prefix="agentrewind-demo-")).resolve()
    try:
        _perform(directory / "shop", directory / "store")
    finally:
        if not keep:
            shutil.rmtree(directory)
    if keep:
        say(f"Look around: {shlex.join(['agentrewind', 'log', 'demo', '--store', str(directory / 'store')])}")


def _perform(workspace: Path, store: Path) -> None:
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    _create(workspace)
    before = _fixtures(workspace)
    say("The model in this demo is scripted, so it shows how a rewind works and not that it helps.")
    say(f"Task: {_TASK}\n")
    config, model = load_config({"checks": [_CHECK]}), Model(CHAT, "a scripted model", url="")
    job = Job("demo", str(workspace), Options(_TASK, store=store), config, model)
    replies = [
        AIMessage("", tool_calls=[{"id": f"call_{number}", "name": tool, "args": arguments}])
        for number, (tool, arguments) in enumerate(_CALLS)
    ]
    status = work(job, _Scripted(messages=iter([*replies, _ANSWER])))

    intact = sum(before.get(name) == data for name, data in _fixtures(workspace).items())
    fixed = (workspace / "prices.py").read_text() != _FILES["prices.py"]
    say(f"On disk: {intact} of {len(before)} git-ignored fixtures are as they were, byte for byte.")
    say(f"The fix in prices.py was {'kept' if fixed else 'lost'}.")
    if not (status == "passed" and _fixtures(workspace) == before and fixed):
        raise RewindError("The demo did not end as it should. Please report this, with its output.")


def _create(workspace: Path) -> None:
    (workspace / "fixtures").mkdir(parents=True)
    for name, text in _FILES.items():
        (workspace / name).write_text(text)
    for number in range(1, 4):
        # Random, so that nothing but a rewind could bring them back.
        amounts = [1 + secrets.randbelow(999) for _ in range(3)]
        (workspace / f"fixtures/order{number}.json").write_text(f'{{"amounts": {amounts}, "total": {sum(amounts)}}}')
    # Without the caller's GIT_DIR and the like, which would aim these at another repository.
    plain = {"PATH": os.environ["PATH"]}
    subprocess.run(
        ["sh", "-c", "git init -q && git add -A"], cwd=workspace, env=plain, capture_output=True, check=False
    )


def _fixtures(workspace: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (workspace / "fixtures").iterdir()}
