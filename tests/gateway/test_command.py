"""`agentrewind wrap` as a command: what it starts, with what, and how it ends."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from agentrewind import RewindError
from agentrewind_gateway._upstream import upstreams
from tests.command import COMMAND, agentrewind, in_process
from tests.core.files.support import git
from tests.gateway.support import log, names, only, wait_for
from tests.script import Call, rewind

NOWHERE = "http://127.0.0.1:9/v1"
BOTH = ["--upstream", NOWHERE, "--anthropic-upstream", NOWHERE]
SHOW = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"


@pytest.fixture
def wrap(workspace, tmp_path, store):
    """With a scratch home, and stand-ins for the known clients that only show what they were given."""
    (tmp_path / "home").mkdir()
    (tmp_path / "bin").mkdir()
    for name in ("agent", "claude", "codex", "openhands"):
        (tmp_path / "bin" / name).write_text(f"#!{sys.executable}\n{SHOW}")
        (tmp_path / "bin" / name).chmod(0o755)
    base = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": str(tmp_path / "home"), "AGENTREWIND_STORE": str(store)}
    base |= {name: os.environ[name] for name in os.environ if name.startswith(("PYTHON", "LC_", "LANG"))}
    return lambda *words, **more: agentrewind("wrap", *words, check=False, cwd=workspace, env=base | more)


def test_the_command_keeps_its_words_and_exit_code_and_an_unused_run_is_not_kept(wrap):
    done = wrap(*BOTH, "--", "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", "--name", "", "$(x)", "--")
    assert (done.returncode, done.stdout) == (7, "--name||$(x)|--|")
    assert done.stderr == "AgentRewind: no request reached the gateway, so nothing was protected.\n"
    assert json.loads(in_process("runs", "--json")) == []
    assert json.loads(wrap(*BOTH, "agent", "--help").stdout)[0] == ["--help"]


def test_only_a_format_with_an_upstream_is_redirected_and_the_mirrors_key_is_withheld(wrap):
    earlier = {"ANTHROPIC_BASE_URL": NOWHERE, "OPENAI_API_BASE": NOWHERE, "AGENTREWIND_MIRROR_KEY": "k" * 40}
    _, seen = json.loads(wrap("--upstream", NOWHERE, "agent", https_proxy=NOWHERE, NO_PROXY="a.test", **earlier).stdout)
    assert seen["ANTHROPIC_BASE_URL"] == NOWHERE and "AGENTREWIND_MIRROR_KEY" not in seen
    assert seen["OPENAI_BASE_URL"] == seen["OPENAI_API_BASE"] != NOWHERE
    assert seen["no_proxy"] == seen["NO_PROXY"] == "a.test,127.0.0.1"


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ({}, {}, {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}),
        (
            {},
            {"OPENAI_BASE_URL": "http://a.test/v1"},
            {"openai": "http://a.test/v1", "anthropic": "https://api.anthropic.com"},
        ),
        (
            {},
            {"OPENAI_BASE_URL": "", "OPENAI_API_BASE": "http://a.test"},
            {"openai": "http://a.test", "anthropic": "https://api.anthropic.com"},
        ),
        ({"openai": " http://b.test "}, {"OPENAI_BASE_URL": "http://a.test"}, {"openai": "http://b.test"}),
        ({"anthropic": "http://b.test/v1/"}, {"OPENAI_BASE_URL": "http://a.test"}, {"anthropic": "http://b.test"}),
    ],
)
def test_each_format_has_its_own_upstream(flags, variables, expected):
    found = upstreams({"openai": None, "anthropic": None} | flags, variables)
    assert {provider: each.url for provider, each in found.items()} == expected


@pytest.mark.parametrize("url", ["", "localhost:8000", "ftp://a.test", "http://me:SECRET@a.test"])
def test_a_bad_upstream_is_refused_without_showing_a_password(url):
    with pytest.raises(RewindError, match="--upstream") as caught:
        upstreams({"openai": url, "anthropic": None}, {})
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("words", "files", "variables", "reason"),
    [
        (["missing-agent"], {}, {}, "There is no program called missing-agent"),
        (["--workspace", "missing", "agent"], {}, {}, "is not a directory"),
        (["--workspace", "~", "agent"], {}, {}, "cannot be a workspace"),
        (["--workspace", ".", "--container", "x", "agent"], {}, {}, "not both"),
        (["--name", "", "agent"], {}, {}, "--name is empty"),
        (["--check", " ", "agent"], {}, {}, "checks"),
        (["--config", "../home/c.yaml", "agent"], {"c.yaml": "replicas: true\nmirror: file:///m"}, {}, "`replicas`"),
        (["--upstream", NOWHERE, "claude"], {}, {}, "Claude Code would not be protected, as it speaks"),
        (["claude"], {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "the environment sets CLAUDE_CODE_USE_BEDROCK"),
        (["claude"], {".claude/settings.json": '\ufeff{"env": {"ANTHROPIC_BASE_URL": "x"}}'}, {}, "settings.json sets"),
        (["claude", "--settings", '{"env": {"CLAUDE_CODE_USE_VERTEX": 1}}'], {}, {}, "--settings sets"),
        (["claude", "--worktree=x"], {}, {}, "--worktree"),
        (["--anthropic-upstream", NOWHERE, "codex"], {}, {}, "Codex would not be protected, as it speaks"),
        (["codex"], {".codex/config.toml": 'model_provider = "azure"'}, {}, "config.toml gives it another provider"),
        (["codex", "-p", "x"], {".codex/x.config.toml": 'openai_base_url = "x"'}, {}, "x.config.toml gives"),
        (["codex"], {".codex/auth.json": '{"tokens": {"a": 1}}'}, {"OPENAI_API_KEY": "x"}, "signed in with ChatGPT"),
        (["codex", "exec", "--config=model_provider = x"], {}, {}, "model_provider sends"),
        (["codex", "--oss"], {}, {}, "--oss sends"),
        (["codex", "-C", ".."], {}, {}, "out of the workspace"),
        (["openhands", "--override-with-envs"], {}, {"LLM_BASE_URL": NOWHERE}, "a base URL of its own"),
        (["openhands"], {".openhands/agent_settings.json": '{"llm": {"model": "gemini/x"}}'}, {}, "another provider's"),
    ],
    ids=range(21),
)
def test_what_cannot_work_is_refused_before_the_command_starts(wrap, tmp_path, words, files, variables, reason):
    for name, text in files.items():
        (tmp_path / "home" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "home" / name).write_text(text)
    done = wrap(*words, OPENAI_BASE_URL=NOWHERE, ANTHROPIC_BASE_URL=NOWHERE, **variables)
    assert (done.returncode, done.stdout) == (1, "")
    assert reason in done.stderr and len(done.stderr.splitlines()) == 1


def test_codex_gets_no_token_on_its_command_line_and_its_login_goes_to_no_named_upstream(wrap, tmp_path):
    (tmp_path / "home/.codex").mkdir()
    (tmp_path / "home/.codex/auth.json").write_text('{"auth_mode": "apikey", "OPENAI_API_KEY": "x"}')
    words, seen = json.loads(wrap("codex", "exec", "Go.", OPENAI_BASE_URL=NOWHERE, ANTHROPIC_BASE_URL=NOWHERE).stdout)
    assert words[-2:] == ["exec", "Go."] and "requires_openai_auth=true" in words[3]
    assert seen["AGENTREWIND_GATEWAY_TOKEN"] not in str(words)
    assert "requires_openai_auth" not in wrap("--upstream", NOWHERE, "codex").stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_command_and_one_that_ends_it_ends_the_gateway(workspace, number):
    command = [COMMAND, "wrap", *BOTH, "--", "sh", "-c", "echo ready; exec sleep 60"]
    with subprocess.Popen(command, cwd=workspace, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(number)
        assert process.wait(30) == -number


def test_an_ignored_signal_and_an_open_file_reach_the_command(workspace):
    inner = "kill -HUP $$; echo alive >&5"
    script = f'trap "" HUP; "$0" wrap {" ".join(BOTH)} -- sh -c \'{inner}\' 5>../five'
    subprocess.run(["sh", "-c", script, COMMAND], cwd=workspace, check=True)
    assert (workspace.parent / "five").read_text() == "alive\n"


FULL_SCREEN = """
import os, signal, sys
signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
print("terminal:", all(map(os.isatty, range(3))), os.tcgetpgrp(0) == os.getpgrp(), flush=True)
input()
os.kill(os.getpid(), signal.SIGSTOP)
print("continued", flush=True)
sys.exit(int(input()))
"""


def test_in_a_terminal_ctrl_c_arrives_once_and_a_command_that_stops_gives_the_shell_back(workspace, tmp_path):
    (tmp_path / "agent.py").write_text(FULL_SCREEN)
    pid, terminal = pty.fork()
    if not pid:
        os.chdir(workspace)
        os.execvpe("bash", ["bash", "--norc", "-i"], os.environ | {"HISTFILE": ""})
    screen = ""

    def see(text, typed):
        nonlocal screen
        os.write(terminal, typed.encode())
        deadline = time.monotonic() + 30
        while text not in screen:
            assert time.monotonic() < deadline, screen
            screen += os.read(terminal, 4096).decode() if select.select([terminal], [], [], 0.1)[0] else ""

    try:
        see("terminal: True True", f"{COMMAND} wrap {' '.join(BOTH)} -- {sys.executable} ../agent.py\n")
        see("interrupted", "\x03")
        see("Stopped", "\n")
        see("continued", "fg; echo code $?\n")
        see("code 5", "5\n")
        assert screen.count("interrupted") == 1 and "nothing was protected" in screen
    finally:
        os.close(terminal)
        wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
        os.waitpid(pid, 0)


@only("anthropic")
def test_under_codex_a_mount_point_is_covered_once_it_has_something_in_it(wrap, model, workspace, tmp_path):
    (tmp_path / "bin/codex").write_text(f"#!/bin/sh\nexec {sys.executable} {Path(__file__).parent}/fake_claude.py")
    commit = "git add a; git -c user.name=a -c user.email=a@example.com commit -qm"

    def play(*commands, back_to):
        model.script = [*(Call("Bash", {"command": each}) for each in commands), rewind(back_to), "Done."]
        done = wrap("--name", "run", "--upstream", model.url, "--anthropic-upstream", model.url, "--", "codex")
        assert done.returncode == 0, done.stderr

    play("mkdir .git .codex; touch x", back_to=0)
    assert names(workspace) == [".codex", ".git"] and ".codex" not in model.conversations[-1][-1].text
    start = len(log()["checkpoints"])
    play(f"git init -q; echo 1 > a; {commit} good", f"echo 2 > a; {commit} bad", back_to=start + 1)
    assert git(workspace, "log", "--format=%s") == "good"
    play("rm -r .git; mkdir .git; touch .codex/hook", back_to=len(log()["checkpoints"]))
    assert git(workspace, "log", "--format=%s") == "good" and not (workspace / ".codex/hook").exists()
    (workspace / ".agents").symlink_to("a")
    play("rm .agents; mkdir .agents", back_to=len(log()["checkpoints"]))
    assert (workspace / ".agents").is_symlink()
