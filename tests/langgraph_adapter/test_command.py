"""`agentrewind run` and `agentrewind demo`."""

import json
import os
import re
import signal
import socket
import subprocess
import time

import pytest

from agentrewind import RewindError
from agentrewind_langgraph._agent import calls
from tests.command import COMMAND, agentrewind, in_process
from tests.oracle import listing
from tests.script import Call, Failure, give_up, last, rewind, sh


@pytest.fixture
def start(model, workspace):
    return ["run", "Fix it.", "--workspace", str(workspace), "--model", "m", "--base-url", model.url, "--name", "job"]


def one_line(result):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_the_demo_reports_from_a_real_run_and_leaves_nothing(tmp_path, store, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    output = agentrewind("demo").stdout
    assert "is scripted" in output
    assert output.index("expected 3 recorded orders, found 1") < output.index("OK: 3 orders add up")
    assert "3 of 3 git-ignored fixtures" in output
    assert not os.listdir(tmp_path)


def test_a_run_rewinds_a_repository_and_shows_its_steps(start, model, workspace, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    subprocess.run(["git", "init", "-q", workspace], check=True)
    before = listing(workspace / ".git")
    model.script += [sh("rm -rf .git; printf '\\033[2Jgone'"), rewind(0), "Done.", sh("env > a; touch b"), "Done."]
    output = agentrewind(*start, "--check", "test -e a", "--check", "test -e b && env > c").stdout
    assert listing(workspace / ".git") == before
    assert "sk-secret" not in (workspace / "a").read_text() + (workspace / "c").read_text()
    assert "\033" not in output
    shown = ["run on this machine", "$ rm -rf .git", "Rewound to checkpoint 0", "FAILED: test -e a", "has passed"]
    assert re.search(".*".join(map(re.escape, shown)), output, re.S), output


def test_all_tools_are_offered_unless_the_config_chooses_and_giving_up_fails(start, model, tmp_path):
    def offered(request):
        names, prompt = {each["function"]["name"] for each in request["tools"]} - {"shell"}, request["messages"][0]
        assert set(re.findall(r"\w+_\w+|rewind", prompt["content"])) == names
        return names

    model.script += [give_up("No way.")]
    result = agentrewind(*start, "--check", "test -e done", check=False)
    assert result.returncode == 1
    assert re.search(r"\[AgentRewind\].*No way\..*has failed", result.stdout, re.S), result.stdout
    (tmp_path / "config.yaml").write_text("tools: [read_checkpoint]\n")
    model.script += ["Done.", "Done."]
    in_process("run", "--resume", "job", "--config", tmp_path / "config.yaml")
    in_process("run", "More.", "--resume", "job")
    assert [len(offered(request)) for request in model.requests] == [5, 1, 1]


def test_commands_of_one_reply_run_in_order_and_can_time_out(start, model, workspace):
    slow = Call("shell", {"command": "sleep 600", "timeout": 1})
    model.script += [[sh("sleep 0.2; echo 1 >> log"), sh("echo 2 >> log"), slow], "Done."]
    in_process(*start)
    assert (workspace / "log").read_text() == "1\n2\n"
    assert last(model.requests[1]) == "Stopped after 1 s."


def test_a_killed_run_resumes_from_the_store_alone(start, model, workspace):
    model.script += [sh("touch kept"), sh("touch half; kill -9 $PPID")]
    assert agentrewind(*start, "--check", "test -e done", check=False).returncode == -9
    model.script += ["Done.", sh("touch done"), "Done."]
    # A new process, whose sets are in another order.
    agentrewind("run", "--resume", "job", env=os.environ | {"PYTHONHASHSEED": "1"})
    assert model.requests[2] == model.requests[1]
    assert sorted(os.listdir(workspace)) == ["done", "kept"]


def test_ctrl_c_stops_the_command_and_says_how_to_go_on(start, model, workspace):
    model.script += [sh("echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600")]
    with subprocess.Popen([COMMAND, *start], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        while not (workspace / "pid").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert "agentrewind run --resume job" in output
    assert "Traceback" not in output
    with pytest.raises(ProcessLookupError):
        os.kill(int((workspace / "pid").read_text()), 0)
    model.script += ["Done."]
    in_process("run", "--resume", "job")
    assert not os.listdir(workspace)


def test_a_finished_run_takes_a_further_task_or_a_rewind(start, model, workspace):
    model.script += [sh("touch x"), "All done.", "Done.", "Done."]
    in_process(*start)
    assert "has finished" in one_line(agentrewind("run", "--resume", "job", check=False))
    assert "already a run called job" in one_line(agentrewind(*start, check=False))
    in_process("run", "--resume", "job", "And more.")
    assert [message["content"] for message in model.requests[2]["messages"][-2:]] == ["All done.", "And more."]
    in_process("rewind", "job", 0, "--lesson", "Not x.")
    in_process("run", "--resume", "job")
    assert model.requests[3]["messages"][:-1] == model.requests[0]["messages"]
    assert "Not x." in last(model.requests[3])


def test_the_step_limit_stops_a_run_that_can_be_resumed(start, model):
    model.script += [sh("ls"), sh("pwd"), "Done."]
    assert agentrewind(*start, "--max-steps", 2, check=False).returncode == 1
    assert json.loads(in_process("log", "job", "--json"))["state"] == "stopped"
    in_process("run", "--resume", "job")
    assert model.requests[2]["messages"][-1]["role"] == "tool"


@pytest.mark.parametrize(
    ("failure", "said"),
    [(Failure(401, "no"), "OPENAI_API_KEY is not set"), (Failure(404, "no such\nmodel"), "no such")],
)
def test_a_refusal_by_the_model_is_one_line(start, model, failure, said):
    model.script += [failure]
    assert said in one_line(agentrewind(*start, check=False))


def test_an_unreachable_model_is_one_line(start, monkeypatch):
    monkeypatch.setattr(calls, "_SHORT_PATIENCE", 0)
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        with pytest.raises(RewindError, match=rf"\ACannot reach the model at {url}.*\Z"):
            in_process(*start, "--base-url", url)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["Fix it.", "--model", "m"], "OPENAI_API_KEY is not set"),
        (["Fix it."], "--model"),
        (["Caf\udce9", "--model", "m"], "not valid UTF-8"),
        (["--model", "m"], "Give a task"),
        (["Fix it.", "--model", "m", "--base-url", "localhost:8000"], "is not an endpoint"),
        (["Fix it.", "--model", "m", "--check", " "], "checks"),
        (["--resume", "nope"], "no run called nope"),
    ],
)
def test_a_mistake_in_the_options_is_one_line_and_starts_nothing(workspace, store, arguments, said):
    assert said in one_line(agentrewind("run", *arguments, check=False, cwd=workspace))
    assert not store.exists()
