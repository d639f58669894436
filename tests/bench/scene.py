"""A small suite, and a scripted model that can work on it in any harness."""

import json

from typer.testing import CliRunner

from agentrewind import RewindError
from agentrewind_bench._commands import bench
from tests.boxes import IMAGE, require_docker
from tests.command import agentrewind
from tests.script import Call, Failure, ScriptedModel, sh
from tests.sweagent_adapter import containers, speech

PROMPT = "Take notes, copy the source, then remove it."
NOTES, COPY, REMOVE = sh("echo mine > notes"), sh("cp source copy"), sh("rm source")
SOLVE = sh("echo mine > notes; cp source copy; rm source")
DONE = "Done."
USAGE = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 600}}

# Its log is the list of the workspace's files, so a result shows what each submission held.
VERIFIER = """
import argparse, json, os, pathlib
from shared import CONTENT

parser = argparse.ArgumentParser()
parser.add_argument("--workspace"), parser.add_argument("--output")
given = parser.parse_args()
top = pathlib.Path(given.workspace)
names = sorted(path.name for path in top.glob("*"))
if "crash" in names:
    raise SystemExit("The verifier broke.")
criteria = {
    "noted": "notes" in names,
    "copied": "copy" in names and (top / "copy").read_text() == CONTENT,
    "removed": "source" not in names,
}
top.mkdir(exist_ok=True)
(top / "left-by-the-verifier").touch()
failed = next((name for name, holds in criteria.items() if not holds), None)
result = {"status": "pass", "pass_rate": 1.0, "first_failure": {}}
if failed:
    failure = {"criterion_id": failed, "feedback": f"Nothing was {failed}.", "log_excerpt": " ".join(names)}
    result = {"status": "fail", "pass_rate": list(criteria).index(failed) / 3, "first_failure": failure}
pathlib.Path(given.output).write_text(json.dumps(result))
"""


def write(top, files):
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(text.encode())


def make_suite(top, ids=("copy",)):
    manifest = "".join(json.dumps({"task_id": id, "task_dir": f"tasks/{id}"}) + "\n" for id in ids)
    write(top, {"manifest.jsonl": manifest, "tasks/shared.py": 'CONTENT = "precious"'})
    for id in ids:
        files = {
            "prompt.md": PROMPT,
            "workspace/source": "precious",
            "verifier/verifier.py": VERIFIER,
            "solution/reference.sh": SOLVE.arguments["command"],
            "solution/out_of_order.sh": "touch notes; rm source",
            "solution/out_of_order.fails_at": "copied\n",
        }
        write(top / "tasks" / id, files)
    return top


class Model(ScriptedModel):
    """It speaks the language of whichever harness asks."""

    usage = USAGE

    def answer(self, request):
        tools = {each["function"]["name"] for each in request.get("tools", ())}
        if self.script and tools:
            self.script[0] = _in_dialect(self.script[0], request, tools)
        return super().answer(request)


def _in_dialect(reply, request, tools):
    while callable(reply):
        reply = reply(request)
    if isinstance(reply, Failure):
        return reply
    if "bash" in tools:
        return (speech.for_sweagent if "submit" in tools else speech.for_mini)(reply)
    if "terminal" in tools and isinstance(reply, Call) and reply.tool == "shell":
        return reply._replace(tool="terminal")
    return reply


def place(harness, local):
    if local:
        return ["--local"]
    containers.require_rex() if harness == "sweagent" else require_docker()
    return ["--image", containers.REX_IMAGE if harness == "sweagent" else IMAGE]


def arguments(top, model, *more, harness="langgraph", local=True):
    common = ["--harness", harness, "--model", "scripted", "--base-url", model.url, "--out", top / "out"]
    return [*map(str, ["bench", "run", top / "suite", *common, "--workers", 1, *place(harness, local), *more])]


def sweep(top, model, *more, check=True, **options):
    return agentrewind(*arguments(top, model, *more, **options), check=check)


def results(top):
    """By file name, as in `copy.rewind.1`."""
    return {path.stem: json.loads(path.read_text()) for path in (top / "out/episodes").glob("[!.]*.json")}


def here(*words):
    """The command in this process, which is quicker."""
    return CliRunner().invoke(bench, [*map(str, words[1:])])


def refusal(*words):
    error = here(*words).exception
    assert isinstance(error, RewindError), error
    return str(error)
