"""The commands here are only parsed."""

import subprocess
import sys

import pytest

from agentrewind._turn.waiting import recognise

COMMANDS = {
    "pause": [
        "sleep 5",
        "cd app && /bin/sleep 5 && pytest",
        "until test -e done; do sleep 1; done",
        "wait $!",
        "timeout 5 tail -f out.txt",
        "bash -lc 'sleep 1'",
        "kubectl -n web rollout status deploy/app",
        "python3 -c 'import time; time.sleep(3)'",
        "",
    ],
    "poll": [
        "tail -n 20 build.log",
        "grep -q Listening server.log && echo up",
        "ps aux | grep '[s]erver' | head",
        "sh -c 'pgrep server'",
        "kill -0 $pid",
        "sudo docker logs web 2>&1 | tail -5",
        "docker compose -f dev.yml ps",
        "systemctl is-active app",
        "curl -fsS http://localhost:8000/healthz",
        "pg_isready",
    ],
    None: [
        "pytest 2>&1 | tail -20",
        "pytest > run.log; tail run.log",
        "pytest; ps",
        "python src/status/x.py",
        "pytest tests/test_sleep.py -k 'wait or poll'",
        "tail -5 src/logs/x.py",
        "git status",
        "npm run watch:check",
        "grep -rn sleep .",
        "echo 'sleep 5' # wait",
        "cat > run.sh <<'E'\nsleep 5\nE",
        "docker run app ps",
        "curl http://localhost:8000/status/page.html",
        "curl -X POST http://localhost:8000/status",
    ],
}


@pytest.mark.parametrize(("command", "kind"), [(each, kind) for kind, group in COMMANDS.items() for each in group])
def test_a_command_is_judged_by_what_it_runs(command, kind):
    assert recognise("shell", {"command": command}, failed=False) == kind


@pytest.mark.parametrize(
    ("tool", "arguments", "kind"),
    [
        ("browser_wait_for", {"text": "Done"}, "pause"),
        ("computer", {"action": "wait"}, "pause"),
        ("write_stdin", {"session_id": 1, "chars": ""}, "pause"),
        ("terminal", {}, "pause"),
        ("BashOutput", {"bash_id": "1"}, "poll"),
        ("get_job_status", {"id": 1}, "poll"),
        ("shell", {"command": ["bash", "-c", "sleep 1"]}, "pause"),
        ("python_interpreter", {"code": "import time\ntime.sleep(1)"}, "pause"),
        ("python_interpreter", {"code": "print(shell(command='docker logs web'))"}, "poll"),
        ("python_interpreter", {"code": "subprocess.run(['sleep', '1'])"}, "pause"),
        ("python_interpreter", {"code": "print(shell('pytest | tail'))  # sleep(1)"}, None),
        ("python_interpreter", {"code": "sleep(" * 3_000}, None),
        ("git_status", {}, None),
        ("set_status", {"to": "done"}, None),
        ("read_file", {"path": "wait/status.log"}, None),
        ("write_file", {"path": "run.sh", "content": "sleep 5"}, None),
        ("shell", {"command": {"sleep": 5}, "code": 3}, None),
    ],
)
def test_other_tools(tool, arguments, kind):
    assert recognise(tool, arguments, failed=False) == kind


def test_polling_a_terminal_in_which_nothing_runs_is_no_waiting():
    assert recognise("terminal", {"command": ""}, failed=True) is None


def test_an_ordinary_command_does_not_load_the_parser():
    program = """
import sys
from agentrewind._turn.waiting import recognise
recognise("shell", {"command": "pytest src/status 2>&1 | tail"}, False)
print(*sys.modules)"""
    assert "tree_sitter" not in subprocess.check_output([sys.executable, "-c", program], text=True)
