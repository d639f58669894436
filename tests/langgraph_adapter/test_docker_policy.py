"""`ShellToolMiddleware` in the container that `DockerExecutionPolicy` starts."""

import asyncio
import uuid

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import DockerExecutionPolicy, ShellToolMiddleware

from agentrewind import RewindError
from agentrewind_langgraph import RewindMiddleware
from tests.boxes import IMAGE, docker, require_docker
from tests.command import in_process
from tests.langgraph_adapter.agents import chat, task, thread
from tests.script import last, rewind, sh

pytestmark = pytest.mark.container

SHOW = sh('echo "${PWD##*/} $STAGE" $(ls) $(ls /opt) $(pgrep -a sleep | cut -d" " -f3)')


@pytest.fixture
def label():
    require_docker()
    yield (made := f"agentrewind-test={uuid.uuid4().hex}")
    left = docker("ps", "--quiet", f"--filter=label={made}").split()
    if left:
        docker("rm", "--force", *left)
    assert not left


def agent_with(model, workspace, label, saver=None, config=None, image=IMAGE, order=1):
    policy = DockerExecutionPolicy(image=image, extra_run_args=["--pull=never", f"--label={label}"])
    session = ShellToolMiddleware(workspace, execution_policy=policy, env={"STAGE": "given"})
    middleware = [RewindMiddleware(workspace, config), session][::order]
    return create_agent(chat(model.url), middleware=middleware, checkpointer=saver)


def test_the_whole_container_goes_back_and_lasts_into_later_turns(model, workspace, saver, label):
    model.script += [
        sh("mkdir app; cd app; touch kept /opt/installed; STAGE=$STAGE-one; sleep 61 >/dev/null 2>&1 &"),
        sh("touch junk /opt/junk; rm /opt/installed; cd ..; STAGE=two; sleep 62 >/dev/null 2>&1 &"),
        rewind(1),
        SHOW,
        "Done.",
    ]
    agent_with(model, workspace, label, saver).invoke(task(), thread())
    assert last(model.requests[4]).strip() == "app given-one kept installed 61"

    (workspace / "app/mine").touch()
    model.script += [SHOW, rewind(0), SHOW, "Done."]
    # The tag has moved on, and the thread keeps the image that its checkpoints refer to.
    asyncio.run(agent_with(model, workspace, label, saver, image="no-such-image").ainvoke(task("Go on."), thread()))
    assert last(model.requests[6]).strip() == "app given-one kept mine installed"
    assert last(model.requests[8]).strip() == "workspace given app"
    assert [each.name for each in (workspace / "app").iterdir()] == ["mine"]


def test_checks_run_in_it_even_if_the_shell_was_started_before_the_turn(model, workspace, label):
    model.script += [sh("cd /opt; touch one"), "Done.", sh("touch two"), "Done."]
    config = {"checks": ["test -e /opt/one -a -e /opt/two"]}
    assert agent_with(model, workspace, label, config=config, order=-1).invoke(task())["rewind_status"] == "passed"
    assert len(model.requests) == 4


def test_a_persons_rewind_between_turns_is_applied_at_the_next(model, workspace, saver, label):
    model.script += [sh("touch made /opt/made"), "Done.", SHOW, "Done."]
    agent = agent_with(model, workspace, label, saver)
    (event,) = agent.stream(task(), thread(), stream_mode="custom")
    in_process("rewind", event["run"], "0")
    agent.invoke(task("Go on."), thread())
    assert last(model.requests[3]).strip() == "workspace given"


def test_a_container_that_cannot_start_says_why(model, workspace, label):
    with pytest.raises(RewindError, match=r"could not be started.*no-such-image"):
        agent_with(model, workspace, label, image="no-such-image").invoke(task())
    assert not model.requests
