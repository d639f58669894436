"""Each way to give an agent a shell is rewound in full, or refused."""

import asyncio
import os

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, LocalShellBackend
from deepagents.backends.sandbox import BaseSandbox
from langchain.agents import create_agent
from langchain.agents.middleware import (
    DockerExecutionPolicy,
    HostExecutionPolicy,
    HumanInTheLoopMiddleware,
    ShellToolMiddleware,
)
from langgraph.types import Command

from agentrewind import RewindError
from agentrewind.docker import Container
from agentrewind_langgraph import RewindMiddleware, rewind_tools, rewindable
from tests.boxes import LocalBox
from tests.core.mirror.support import KEY, VARIABLE
from tests.langgraph_adapter.agents import chat, task, thread
from tests.script import Call, last, rewind, sh

SHOW = sh('echo "$(basename $PWD) $STAGE" $(ls)')


def mistake():
    return [
        sh("mkdir app; cd app; touch kept; export STAGE=one"),
        sh("touch junk; cd ..; STAGE=two; nohup sleep 60 >/dev/null 2>&1 & echo $!"),
        rewind(1),
        SHOW,
        "Done.",
    ]


def assert_undone(box, model):
    assert last(model.requests[4]).strip() == "app one kept"
    assert "now stopped: sleep 60" in last(model.requests[3])
    assert box.sh(f"ps -o state= -p {int(last(model.requests[2]))} || true") in ("", "Z")


def with_session(model, workspace, *more, saver=None, **options):
    session = ShellToolMiddleware(**{"workspace_root": workspace, "env": {"PATH": os.environ["PATH"]}} | options)
    return create_agent(chat(model.url), middleware=[RewindMiddleware(workspace), session, *more], checkpointer=saver)


def test_the_built_in_shell_goes_back_and_lasts_into_the_next_turn(box, model, saver):
    middleware = [RewindMiddleware(lambda _: box.workspace, shell=True)]
    assert_goes_back_and_lasts(create_agent(chat(model.url), middleware=middleware, checkpointer=saver), box, model)


def test_the_built_in_shell_does_the_same_in_a_rewindable_graph(workspace, model, saver):
    inner = create_agent(chat(model.url), rewind_tools(shell=True), checkpointer=saver)
    assert_goes_back_and_lasts(rewindable(inner, workspace, at=["model"]), LocalBox(workspace), model)


def assert_goes_back_and_lasts(agent, box, model):
    model.script += [*mistake(), SHOW, "Done."]
    agent.invoke(task(), thread())
    assert_undone(box, model)
    agent.invoke(task("Go on."), thread())
    assert last(model.requests[6]).strip() == "app one kept"


@pytest.mark.parametrize("is_async", [False, True])
def test_langchains_shell_goes_back(model, workspace, is_async):
    model.script += mistake()
    agent = with_session(model, workspace)
    asyncio.run(agent.ainvoke(task())) if is_async else agent.invoke(task())
    assert_undone(LocalBox(workspace), model)


def test_langchains_shell_keeps_its_state_over_an_interrupt(model, workspace, saver):
    model.script += [sh("mkdir app; cd app; STAGE=one"), SHOW, "Done."]
    agent = with_session(model, workspace, HumanInTheLoopMiddleware({"shell": True}), saver=saver)
    agent.invoke(task(), thread())
    for _ in range(2):
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread())
    assert last(model.requests[2]).strip() == "app one"


def test_langchains_startup_commands_run_again_and_its_restart_still_resets(model, workspace):
    show = sh("echo $TOKEN $copy.")
    model.script += [sh("copy=$TOKEN"), Call("shell", {"restart": True}), [show, show], rewind(1), show, "Done."]
    with_session(model, workspace, startup_commands="export TOKEN=hunter2").invoke(task())
    assert [last(model.requests[at]).strip() for at in (3, 5)] == ["hunter2 .", "hunter2 hunter2."]


def test_what_deepagents_local_shell_starts_is_stopped(model, workspace):
    model.script += [Call("execute", {"command": "env -i sleep 60 >/dev/null 2>&1 &"}), rewind(0), "Done."]
    backend = LocalShellBackend(workspace, virtual_mode=True, inherit_env=True)
    create_deep_agent(chat(model.url), backend=backend, middleware=[RewindMiddleware(workspace)]).invoke(task())
    assert "now stopped: sleep 60" in last(model.requests[2])


@pytest.mark.parametrize("shell", ["built in", "langchain", "deepagents"])
def test_no_shell_has_the_mirrors_key_even_if_it_was_given_a_copy_of_the_environment(
    model, workspace, monkeypatch, shell
):
    monkeypatch.setenv(VARIABLE, KEY)
    look = Call("execute" if shell == "deepagents" else "shell", {"command": f'echo "key=${VARIABLE}."'})
    model.script += [look, rewind(0), look, "Done."]
    if shell == "built in":
        agent = create_agent(chat(model.url), middleware=[RewindMiddleware(workspace, shell=True)])
    elif shell == "langchain":
        agent = with_session(model, workspace, env={"PATH": os.environ["PATH"], VARIABLE: KEY})
    else:
        backend = LocalShellBackend(workspace, virtual_mode=True, inherit_env=True)
        agent = create_deep_agent(chat(model.url), backend=backend, middleware=[RewindMiddleware(workspace)])
    agent.invoke(task())
    assert ["key=." in last(model.requests[number]) for number in (1, 3)] == [True, True]


def test_langchains_shell_goes_on_after_a_failed_check(model, workspace):
    model.script += [sh("mkdir app; cd app"), "Done.", sh("touch made"), "Done."]
    middleware = [RewindMiddleware(workspace, {"checks": ["test -e app/made"]}), ShellToolMiddleware(workspace)]
    assert create_agent(chat(model.url), middleware=middleware).invoke(task())["rewind_status"] == "passed"


class Elsewhere(DockerExecutionPolicy):
    """Starts no container."""

    def spawn(self, **options):
        return HostExecutionPolicy().spawn(**options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"execution_policy": Elsewhere()}, "where a rewind cannot follow"),
        ({"execution_policy": DockerExecutionPolicy(binary="podman")}, "where a rewind cannot follow"),
        ({"execution_policy": DockerExecutionPolicy(), "workspace_root": None}, "the same directory"),
        ({"workspace_root": None}, "works in a temporary directory"),
        ({"workspace_root": "/usr"}, "works in /usr"),
        ({"shell_command": "/bin/sh"}, "Only the state of bash"),
    ],
)
def test_a_shell_that_would_be_half_covered_is_refused(model, workspace, options, said):
    with pytest.raises(RewindError, match=said):
        with_session(model, workspace, **options).invoke(task())
    assert not model.requests


def test_langchains_shell_is_refused_beside_a_container_and_in_a_rewindable_graph(model, workspace, saver):
    session = ShellToolMiddleware(workspace)
    with pytest.raises(RewindError, match="the workspace is a container"):
        create_agent(chat(model.url), middleware=[RewindMiddleware(Container("unused")), session]).invoke(task())
    inner = create_agent(chat(model.url), middleware=[session], checkpointer=saver)
    with pytest.raises(RewindError, match="Give the agent RewindMiddleware"):
        rewindable(inner, workspace, at=["model"]).invoke(task(), thread())


class Remote(BaseSandbox):
    id = execute = upload_files = download_files = None


@pytest.mark.parametrize("backend", [Remote(), CompositeBackend(Remote(), {})], ids=["alone", "composite"])
def test_a_deepagents_sandbox_that_is_not_the_workspace_is_refused(model, workspace, backend):
    with pytest.raises(RewindError, match="Remote keeps the agent's files"):
        create_deep_agent(chat(model.url), backend=backend, middleware=[RewindMiddleware(workspace)]).invoke(task())
    assert not model.requests
