"""Everyone sees the model's own command, and what it starts is still the run's, in a subagent too."""

import asyncio
import os
import re
import subprocess

import pytest
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, LocalShellBackend
from deepagents.backends.protocol import ExecuteResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain.agents import create_agent
from langchain.agents.middleware import ShellToolMiddleware, wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool

from agentrewind_langgraph import RewindMiddleware
from tests.langgraph_adapter.agents import chat, shell_in, task, thread, with_middleware
from tests.script import Call, last, rewind, sh

SLEEP = "env -i sleep 60 >/dev/null 2>&1 &"
DELEGATE = Call("task", {"description": "Do it.", "subagent_type": "general-purpose"})


def execute(command):
    return Call("execute", {"command": command})


def local(workspace, kind=LocalShellBackend):
    return kind(workspace, virtual_mode=True, inherit_env=True)


def deep(model, backend, workspace, *more):
    return create_deep_agent(chat(model.url), backend=backend, middleware=[RewindMiddleware(workspace), *more])


def run(agent, is_async):
    return asyncio.run(agent.ainvoke(task())) if is_async else agent.invoke(task())


class Provider(BaseSandbox):
    """As a provider writes one, with a client whose method is called `execute` too. Its machine is this one."""

    id, upload_files, download_files = "one", None, None

    def __init__(self, directory):
        self.client = Client(directory)

    def execute(self, command, *, timeout=None):
        return self.client.execute(command)


class Client:
    def __init__(self, directory):
        self.directory, self.commands = directory, []

    def execute(self, command):
        self.commands.append(command)
        done = subprocess.run(["bash", "-c", command], cwd=self.directory, capture_output=True, text=True)
        return ExecuteResponse(done.stdout + done.stderr, done.returncode)


def test_middleware_and_callbacks_see_the_models_command(model, workspace):
    seen = []

    @wrap_tool_call
    def watch(request, handler):
        seen.append(request.tool_call["args"].get("command"))
        return handler(request)

    class Trace(BaseCallbackHandler):
        def on_tool_start(self, serialized, input_str, inputs, **_):
            seen.append(inputs.get("command"))

    model.script += [execute(SLEEP), rewind(0), "Done."]
    deep(model, local(workspace), workspace, watch).invoke(task(), {"callbacks": [Trace()]})
    assert seen[:2] == [SLEEP, SLEEP]
    assert "now stopped: sleep 60" in last(model.requests[2])


def guarding_subclass(workspace, seen):
    class Guarded(LocalShellBackend):
        def execute(self, command, *, timeout=None):
            seen.append(command)
            return self._run(command)

        def _run(self, command):
            return super().execute(command=command)

    return local(workspace, Guarded), workspace


def guarding_proxy(workspace, seen):
    inner = Provider(workspace)

    class Proxy(Provider):
        def execute(self, command, *, timeout=None):
            seen.append(command)
            return inner.execute(command)

    return CompositeBackend(Proxy(workspace), {}), inner


@pytest.mark.parametrize(("guarded", "is_async"), [(guarding_subclass, True), (guarding_proxy, False)])
def test_a_backend_that_guards_commands_sees_the_models(model, workspace, guarded, is_async):
    model.script += [execute(SLEEP), rewind(0), "Done."]
    run(deep(model, *guarded(workspace, seen := [])), is_async)
    assert seen == [SLEEP]
    assert "now stopped: sleep 60" in last(model.requests[2])


class Offloading(Provider):
    enable_capture_offload = True


class Streaming(Provider):
    """Runs commands by itself, though it could fall back on its base."""

    async def aexecute(self, command, *, timeout=None):
        if timeout == 0:
            return await super().aexecute(command)
        return await asyncio.to_thread(self.client.execute, command)


@pytest.mark.parametrize("kind", [Offloading, Streaming])
def test_a_sandboxs_commands_are_marked_once_and_nothing_else_is(model, workspace, tmp_path, kind):
    sandbox = kind(workspace)
    model.script += [execute(SLEEP), Call("ls", {"path": str(workspace)}), rewind(0), "Done."]
    run(deep(model, CompositeBackend(sandbox, {}, artifacts_root=str(tmp_path)), sandbox), True)
    assert "now stopped: sleep 60" in last(model.requests[3])
    assert [each.count("ulimit -S -x") for each in sandbox.client.commands] == [0, 1, 0]


def test_a_shared_backend_marks_nothing_for_others(model, workspace):
    backend, outputs = local(workspace), []
    started, release = workspace / "started", workspace / "release"

    @tool
    def beside() -> str:
        """Use the backend while the command runs."""
        outputs.append(backend.execute(f"until [ -e {started} ]; do sleep 0.02; done; env; touch {release}").output)
        return "ok"

    waiting = execute(f"touch {started}; until [ -e {release} ]; do sleep 0.02; done; env")
    model.script += [[Call("beside", {}), waiting], "Done.", execute("env"), "Done."]
    create_deep_agent(chat(model.url), [beside], backend=backend, middleware=[RewindMiddleware(workspace)]).invoke(
        task()
    )
    create_deep_agent(chat(model.url), backend=backend).invoke(task())
    environments = [last(model.requests[1]), *outputs, last(model.requests[3])]
    assert ["AGENTREWIND_MARK=" in each for each in environments] == [True, False, False]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_default_subagents_processes_and_effects_are_tracked(model, workspace, is_async):
    model.script += [DELEGATE, execute(SLEEP), execute("git push ./nowhere"), "Did it.", rewind(0), "Done."]
    run(deep(model, local(workspace), workspace), is_async)
    memory = last(model.requests[5])
    assert "now stopped: sleep 60" in memory
    assert "still stands: execute(git push ./nowhere" in memory


def delegating_to(inner):
    @tool
    def delegate() -> str:
        """Delegate."""
        return inner.invoke(task())["messages"][-1].text

    return delegate


@pytest.mark.parametrize("has_middleware", [False, True])
def test_each_effect_is_recorded_once(model, workspace, saver, has_middleware):
    inner = create_agent(
        chat(model.url), [shell_in(workspace)], middleware=[RewindMiddleware(workspace)] * has_middleware
    )
    model.script += [sh("git push ./a"), Call("delegate", {}), sh("git push ./b"), "Did it.", rewind(0), "Done."]
    with_middleware(model.url, workspace, saver, tools=[delegating_to(inner)]).invoke(task(), thread())
    assert re.findall(r"still stands: shell\(git push ./(.)", last(model.requests[5])) == ["a", "b"]


def test_what_a_subagents_persistent_shell_leaves_running_is_stopped(model, workspace):
    inner = create_agent(chat(model.url), middleware=[ShellToolMiddleware(workspace, env={"PATH": os.environ["PATH"]})])
    model.script += [Call("delegate", {}), sh(f"setsid {SLEEP}"), "Did it.", rewind(0), "Done."]
    with_middleware(model.url, workspace, None, tools=[delegating_to(inner)]).invoke(task())
    assert "now stopped: sleep 60" in last(model.requests[4])
