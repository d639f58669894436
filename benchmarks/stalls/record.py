"""Runs each script that has no recording through a real turn. Run as `python -m benchmarks.stalls.record`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from agentrewind import plugins
from agentrewind.adapter import Context, Harness, Message, ToolCall, Turn
from benchmarks.stalls import labelled
from benchmarks.stalls.labelled import RecordedStep, Script


class _Agent(Harness):
    name = "script"

    def __init__(self) -> None:
        self.messages = [Message("task", "user", "Do the task.")]
        self.steps: Sequence[plugins.Step] = ()

    def save(self) -> Context:
        return Context(list(self.messages))

    def restore(self, context: Context) -> None:
        self.messages = list(context.transcript)

    def append(self, message: Message) -> None:
        self.messages.append(message)

    @plugins.hookimpl
    def agentrewind_stall(self, steps: Sequence[plugins.Step]) -> None:
        self.steps = steps


def record(name: str, script: Script, files: dict[str, str], scratch: Path) -> Iterator[RecordedStep]:
    workspace, agent = scratch / "project", _Agent()
    for path, text in files.items():
        (workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (workspace / path).write_text(text)
    os.environ["npm_config_cache"] = str(scratch / "npm-cache")  # noqa: SIM112
    subprocess.run(["bash", "-ec", script.setup], cwd=workspace, check=True)
    plugins.register(agent)
    with Turn.open("script", workspace, agent, store=scratch / "store") as turn:
        turn.before_model()
        for number, command in enumerate(script.commands):
            call = ToolCall(f"call {number}", "shell", {"command": command})
            agent.append(Message(call.id, "assistant", "", [call]))
            with turn.tool(call):
                output, failed = turn.answer(call)
            agent.append(Message(f"result {number}", "tool", output, answers=call.id, failed=failed))
            turn.before_model()
            step = agent.steps[-1]
            versions = {path: list(pair) for path, pair in step.versions.items()}
            output = _without_local_paths(output, scratch)
            yield RecordedStep(name, command, output, failed, step.changed_count, list(step.changed), versions)
    plugins.unregister(agent)


def _without_local_paths(text: str, scratch: Path) -> str:
    for path, stand_in in {
        scratch: "",
        sys.prefix: "/venv",
        sys.base_prefix: "/usr",
        Path.home(): "/home/user",
    }.items():
        text = text.replace(str(path), stand_in)
    return text


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        CARGO_NET_OFFLINE="true",
        RUST_BACKTRACE="0",
        npm_config_offline="true",
        npm_config_update_notifier="false",
    )
    labelled.RECORDINGS.touch()
    scripts, done = labelled.scripts(), labelled.recordings()
    for name, script in scripts.runs.items():
        if name not in done:
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                steps = list(record(name, script, scripts.projects[script.project], Path(scratch).resolve()))
            with labelled.RECORDINGS.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(steps))


if __name__ == "__main__":
    main()
