"""Runs the command in this process, and makes attempts for it."""

import json

import numpy as np
import typer
from typer.testing import CliRunner

from agentrewind_bench._audit.command import audit

_app = typer.Typer(rich_markup_mode=None, add_completion=False)
_app.command()(audit)

GRID = ("--landmark", 10_000, "--cap", 50_000, "--stop-below", 0.5)
# Task c has one attempt, and a's last one ends at the landmark.
SMALL = [
    {"task": "a", "success": True, "tokens": 30_000, "score": 0.9},
    {"task": "a", "success": False, "tokens": 60_000, "score": 0.2},
    {"task": "a", "success": True, "tokens": 10_000, "score": 0.1},
    {"task": "b", "success": True, "tokens": 45_000, "score": 0.3},
    {"task": "b", "success": False, "tokens": 20_000, "score": 0.3},
    {"task": "b", "success": False, "tokens": 40_000, "score": 0.5},
    {"task": "c", "success": True, "tokens": 25_000, "score": 0.57},
]


def text(*arguments):
    result = CliRunner().invoke(_app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def report(*arguments):
    return json.loads(text(*arguments, "--json"), parse_constant=_refuse)


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def synthetic(tasks, *, signal, seed=0, each=4):
    """The score knows how easy the task is and, by `signal`, how the attempt ends. Every attempt is active."""
    random = np.random.default_rng(seed)
    rows = []
    for task, ease in enumerate(random.beta(1, 1, tasks).tolist()):
        for _ in range(each):
            success = bool(random.random() < ease)
            score = ease + signal * (success - ease) + random.normal(0, 0.1)
            tokens = int(random.integers(11_000, 40_000))
            rows.append({"task": f"t{task}", "success": success, "tokens": tokens, "score": score, "task_score": ease})
    return rows


def conversation(*outputs):
    messages = [{"role": "user", "content": "Fix the build."}]
    for number, output in enumerate(outputs):
        call = {"id": str(number), "type": "function", "function": {"name": "shell", "arguments": f'{{"n":{number}}}'}}
        messages += [{"role": "assistant", "content": None, "tool_calls": [call]}, {"role": "tool", "content": output}]
    return messages
