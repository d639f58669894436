"""Both agents for the conformance suite, through their command lines. A later turn resumes the run."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path
from unittest.mock import patch

import pytest

from agentrewind._cli.main import main
from tests.boxes import IMAGE, docker, require_docker
from tests.command import in_process
from tests.conformance.harnesses import Dialect
from tests.script import Call, text_of
from tests.sweagent_adapter import containers, speech


def require_sweagent():
    pytest.importorskip("sweagent", reason="SWE-agent is not published. Install it from its repository.")
    containers.require_rex()


def mini_model(url):
    kwargs = {"api_base": url, "api_key": "none", "max_retries": 0}
    return {"model_name": "openai/scripted", "cost_tracking": "ignore_errors", "model_kwargs": kwargs}


def sweagent_model(url):
    free = {"per_instance_cost_limit": 0, "completion_kwargs": {"max_retries": 0}, "retry": {"retries": 1}}
    return {"name": "openai/scripted", "api_base": url, "api_key": "none", **free}


def deployment(directory, *more):
    options = [*containers.options(directory), *more]
    return {"type": "docker", "image": containers.REX_IMAGE, "pull": "never", "docker_args": options}


def mini(*arguments):
    from minisweagent.run.mini import app

    return app([*map(str, arguments)], standalone_mode=False)


def command(*arguments):
    """`agentrewind` in this process, where a test's plugins are. Raises what went wrong."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        with patch.object(sys, "argv", ["agentrewind", *map(str, arguments)]):
            main()
    except SystemExit as ending:
        if ending.code:
            raise ending.__context__ or ending from None
    finally:
        signal.signal(signal.SIGTERM, before)


def write(path, config):
    path.write_text(json.dumps(config))
    return path


class _Mini(Dialect):
    shell = "bash"
    unknown_argument = "Send just this"
    slow_imports = "import litellm"

    def translate(self, reply):
        return speech.for_mini(reply)

    def wording(self, request):
        blocks = [block.split("\n") for block in text_of(request["messages"][0]).split("\n\n") if block[0] == "`"]
        return {lines[0].split()[0][1:]: lines[1] for lines in blocks}


class _InDocker(Dialect):
    whole_machine = True

    def __init__(self, state):
        self._state = state

    def translate(self, reply):
        """A container cannot kill the agent, so it asks `_die_on_request`."""
        if isinstance(reply, list):
            reply = [*map(self._dying, reply)]
        return super().translate(self._dying(reply))

    def close(self):
        containers.remove(self._state)

    def _dying(self, reply):
        if not isinstance(reply, Call) or reply.tool != "shell":
            return reply
        request = f"touch {self._state}/die; sleep 60"
        return Call("shell", {"command": reply.arguments["command"].replace("kill -9 $PPID", request)})


class _MiniInDocker(_InDocker, _Mini):
    pass


class _Sweagent(Dialect):
    shell = "bash"
    batches = False
    unknown_argument = "Unexpected argument"

    def translate(self, reply):
        return speech.for_sweagent(reply)


class _SweagentInDocker(_InDocker, _Sweagent):
    pass


def dialect(variant, state):
    if variant == "local":
        return _Mini()
    require_docker() if variant == "docker" else require_sweagent()
    return (_MiniInDocker if variant == "docker" else _SweagentInDocker)(state)


def conformance_turn(variant, url, workspace, state, config, text):
    state, text = Path(state), text or "Do the task."
    resume = {}
    if (state / "config.yaml").exists():
        resume["resume"] = json.loads(in_process("runs", "--json"))[0]["name"]
    if Path(sys.argv[0]).name == "harnesses.py":
        threading.Thread(target=_die_on_request, args=[state], daemon=True).start()
    # Scenarios also leave files beside the workspace, in a mount that is not rewound.
    mounts = [f"--volume={each}:{each}" for each in (state.parent, workspace)]
    turn = _sweagent_turn if variant == "sweagent" else _mini_turn
    return turn(variant, url, workspace, state, {"rewind": config, **resume}, text, mounts)["agentrewind"]["status"]


def _die_on_request(state):
    while not (state / "die").exists():
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGKILL)


def _mini_turn(variant, url, workspace, state, ours, text, mounts):
    environment = {"cwd": workspace}
    name = "RewindAgent" if variant == "docker" else "InteractiveRewindAgent"
    if variant == "docker":
        options = ["--network=none", *containers.options(state), *mounts]
        environment |= {"environment_class": "docker", "image": IMAGE, "run_args": options}
    config = {
        "agent": {"agent_class": f"agentrewind_sweagent.mini.{name}", **ours},
        "environment": environment,
        "model": mini_model(url) | {"observation_template": "{{output.output}}"},
    }
    # The container stays, for the scenarios in which a person rewinds it between turns.
    with patch("minisweagent.environments.docker.DockerEnvironment.cleanup", lambda _: None):
        path = write(state / "config.yaml", config)
        agent = mini("-c", "mini.yaml", "-c", path, "-t", text, "-o", state / "traj.json", "-y", "--exit-immediately")
        agent.env.container_id = None
    return json.loads((state / "traj.json").read_text())["info"]


def _sweagent_turn(variant, url, workspace, state, ours, text, mounts):
    import sweagent

    templates = {"system_template": "Work.", "instance_template": "{{problem_statement}}"}
    config = ours | {
        "agent": {
            "model": sweagent_model(url),
            "templates": templates | {"next_step_template": "{{observation}}", "next_step_no_output_template": "None."},
            "tools": {"bundles": [{"path": str(sweagent.TOOLS_DIR / "submit")}]},
        },
        "env": {
            "deployment": deployment(state, *mounts) | {"remove_container": False},
            "post_startup_commands": [f"cd {workspace}"],
        },
        "problem_statement": {"type": "text", "text": text, "id": "task"},
    }
    command("sweagent", "run", "--config", write(state / "config.yaml", config), "--output_dir", state)
    docker("start", containers.started(state)[0])
    trajectory = json.loads((state / "task/task.traj").read_text())
    if "exit_error" in trajectory["info"]["exit_status"]:
        raise RuntimeError(trajectory["trajectory"][-1]["thought"])
    return trajectory["info"]
