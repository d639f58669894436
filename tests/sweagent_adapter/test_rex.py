"""The workspace and the shell, through a real SWE-ReX server. None of this needs SWE-agent."""

import asyncio
import json
from contextlib import closing

import pytest
from swerex.deployment.local import LocalDeployment
from swerex.deployment.remote import RemoteDeployment
from swerex.runtime.abstract import CreateBashSessionRequest

from agentrewind import RewindError
from agentrewind.adapter import Context, Message, Recovery, move
from agentrewind.docker import Container
from agentrewind_sweagent import _rex
from tests.boxes import state
from tests.command import agentrewind
from tests.sweagent_adapter.containers import Server

LISTING = """find /repo /root/state.json -printf '%p %y %m %U %T@ %n %l\\n' | sort
find /repo /root/state.json -type f -exec md5sum {} + | sort"""


def connect(server):
    deployment = RemoteDeployment(**server.address)
    asyncio.run(deployment.start())
    return deployment


class Agent:
    """Calls the run as the SWE-agent adapter does."""

    def __init__(self, server, setup="cd /repo", in_docker=False, resume=False):
        deployment = connect(server)
        asyncio.run(deployment.runtime.create_session(CreateBashSessionRequest(startup_timeout=30)))
        self.shell = _rex.RexShell(deployment.runtime)
        self.shell.output(setup)
        place = Container(server.name) if in_docker else _rex.workspace(deployment, "/repo", ["/root/state.json"])
        if resume:
            move("run", place)
        self.recovery, self.context = Recovery("run", place, harness="test"), Context([])
        self.recovery.begin_from_store() if resume else self.recovery.begin(None, [])
        self.recovery.adopt_shell(self.shell)
        self.step()

    def step(self):
        while change := self.recovery.step(self.context):
            self.context, self.memory = change.restore or self.context, change.message

    def do(self, command):
        self.recovery.before_shell(self.shell)
        output = self.shell.output(command).strip()
        self.recovery.after_shell()
        self.context = Context([*self.context.transcript, Message(command, "note", output)])
        self.step()
        return output

    def rewind(self, number):
        assert self.recovery.rewind(number, None, self.context) is None
        self.step()

    def close(self):
        self.recovery.close()


def test_the_repository_and_the_tool_state_go_back_exactly_and_nothing_else_does(server):
    server.sh(
        "head -c 12000000 /dev/urandom > big; ln -s app.py link; ln app.py hard; mkdir -m 700 empty\n"
        "touch $'\\xff\\n'; chown 7 big; echo one > /root/state.json"
    )
    before = server.sh(LISTING)
    with closing(Agent(server)) as agent:
        agent.do("rm -r /repo; echo two > /root/state.json; touch /root/other /etc/other; cd /")
        agent.rewind(0)
        assert server.sh(LISTING) == before
        assert server.sh("ls /root/other /etc/other")
    assert "-two" in agentrewind("diff", "run", 1, 0).stdout


@pytest.mark.parametrize("in_docker", [False, True], ids=["through SWE-ReX", "through Docker"])
def test_the_shell_and_its_processes_go_back_and_keep_the_harnesss_set_up(server, store, in_docker):
    setup = "cd /repo; export TOKEN=s3cr3t-value PATH=/tools:$PATH; greet() { echo hi; }; sleep 600 & echo $! > /tmp/a"
    with closing(Agent(server, setup, in_docker)) as agent:
        agent.do("export MODE=good; sleep 601 & echo $! > /tmp/b")
        agent.do("MODE=bad; unset TOKEN; unset -f greet; cd /etc; nohup sleep 602 >/dev/null 2>&1 & echo $! > /tmp/c")
        first, second, third = server.sh("cat /tmp/a /tmp/b /tmp/c").split()
        agent.rewind(1)
        assert agent.do("echo $MODE $TOKEN $PWD ${PATH%%:*} $(greet)") == "good s3cr3t-value /repo /tools hi"
        assert [state(server, pid) for pid in (first, second, third)] == ["S", "S", ""]
        agent.rewind(0)
        assert agent.do("echo ${MODE-unset} $TOKEN") == "unset s3cr3t-value"
        assert [state(server, pid) for pid in (first, second)] == ["S", ""]
        assert "/root" not in agent.memory
    assert not any(b"s3cr3t" in path.read_bytes() for path in store.rglob("*") if path.is_file())


@pytest.mark.parametrize("damage", ["pkill -9 -f 'named pipe[s]'", "pkill -9 -f 'too ol[d]'", "rm -r /dev/shm/.agent*"])
def test_a_helper_that_the_agent_has_ended_is_started_again(server, damage):
    with closing(Agent(server)) as agent:
        agent.do(f"touch kept; cd .git; {damage}")
        agent.do("rm ../kept; cd /")
        agent.rewind(1)
        assert agent.do("pwd; ls ..").split() == ["/repo/.git", "app.py", "kept"]


def test_the_helper_leaves_nothing_behind(server):
    Agent(server).close()
    server.sh("timeout 10 sh -c 'while pgrep -f \"too ol[d]\" >/dev/null; do sleep 0.05; done'")
    assert server.sh("ls -A /dev/shm /tmp | grep -c agentrewind || true") == "0"


def test_a_run_goes_on_in_a_fresh_sandbox_at_the_checkpoint_that_a_person_chose(server, labelled):
    with closing(Agent(server)) as agent:
        agent.do("echo v2 > app.py; export MODE=good")
        agent.do("echo v3 > app.py; export MODE=bad")
    assert json.loads(agentrewind("rewind", "run", 1, "--json").stdout)["queued"]
    assert "only test can reach" in agentrewind("checkpoint", "run", check=False).stderr
    with closing(Agent(Server(labelled), resume=True)) as agent:
        assert len(agent.context.transcript) == 1
        assert agent.do("echo $MODE $(cat app.py)") == "good v2"


def test_a_local_deployment_is_locked_and_guarded_like_a_local_workspace(workspace, tmp_path):
    """Nothing is rewound, since this runtime is the machine itself."""
    deployment = LocalDeployment()
    asyncio.run(deployment.start())
    with (
        closing(Recovery("run", _rex.workspace(deployment, str(workspace)), harness="test")),
        pytest.raises(RewindError, match=r"The run run \(process \d+\) is live"),
    ):
        Recovery("other", workspace, harness="test")
    with pytest.raises(RewindError, match="overlaps the workspace"):
        Recovery("outer", _rex.workspace(deployment, str(tmp_path)), harness="test")


def test_a_sandbox_that_cannot_be_used_says_why(server):
    deployment = connect(server)
    with pytest.raises(RewindError, match="only Docker can rewind a whole machine"):
        Recovery("run", _rex.workspace(deployment, "/"), harness="test")
    server.sh("rm /usr/bin/python3*")
    with pytest.raises(RewindError, match=r"no Python 3\.6 or later"):
        Recovery("run", _rex.workspace(deployment, "/repo"), harness="test")
    server.sh("rm /bin/sh")
    with pytest.raises(RewindError, match="Cannot run a command in the sandbox"):
        Recovery("run", _rex.workspace(deployment, "/repo"), harness="test")
