"""The native plugin, installed by the command and loaded by OpenHands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from openhands.sdk import Agent
from openhands.sdk.plugin import PluginSource

import agentrewind_openhands
from tests.command import agentrewind
from tests.openhands_adapter.chat import EXAMPLES, FINISH, model_variables, typed
from tests.openhands_adapter.servers import Remote, on_loopback
from tests.script import Call, last, rewind, sh

pytestmark = pytest.mark.xdist_group("openhands-plugin")

SHIPPED = Path(agentrewind_openhands.__file__).with_name("plugin")


def in_home(home):
    # Older SDKs keep their plugins in the home directory, whatever else is set.
    return {"HOME": str(home), "OH_PERSISTENCE_DIR": str(home / ".openhands")}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    result = agentrewind("openhands", "install", env=os.environ | in_home(home))
    assert result.stderr == ""
    return home, result.stdout


def test_with_the_flag_that_install_prints_a_stock_agent_rewinds(installed, model, workspace, tmp_path):
    home, printed = installed
    (tmp_path / "rewind.yaml").write_text("checks: [test -e good]\n")
    python, *_, flag, module = next(line for line in printed.splitlines() if "agent_server" in line).split()
    assert python == sys.executable
    variables = in_home(home) | {"AGENTREWIND_CONFIG": str(tmp_path / "rewind.yaml")}
    with (
        on_loopback(tmp_path / "server", flag, module, **variables) as url,
        Remote(url, model, workspace, Agent) as remote,
    ):
        first = remote.play(FINISH, typed("touch good"), typed("touch bad"), rewind(2), FINISH)
        assert "0 of 1 checks passed" in last(first[1])
        assert first[4]["messages"][:-1] == first[2]["messages"]
        assert not (workspace / "bad").exists()
        requests = remote.play(Call("invoke_skill", {"name": "agentrewind"}), FINISH, say="/rewind 3 It was fine.")
    assert (workspace / "bad").exists()
    assert requests[0]["messages"][:-1] == first[3]["messages"]
    assert "It was fine." in last(requests[0])
    assert "# Going back" in last(requests[1])


def test_without_the_in_process_piece_the_tools_say_so(installed, model, workspace, store):
    program = f"""
from openhands.sdk import LLM, Agent, Conversation
agent = Agent(llm=LLM(model="openai/scripted", base_url="{model.url}", api_key="none"))
conversation = Conversation(agent=agent, workspace=".", visualizer=None)
conversation.send_message("/rewind 0 Go back.")
conversation.run()
conversation.close()
"""
    model.script[:] = [Call("list_checkpoints", {}), rewind(0), "Done."]
    subprocess.run([sys.executable, "-c", program], cwd=workspace, env=os.environ | in_home(installed[0]), check=True)
    assert "nothing was rewound" in last(model.requests[0])
    for request in model.requests[1:]:
        assert "Nothing was rewound" in last(request)
        assert "--import-modules agentrewind_openhands.activate" in last(request)
    assert not store.exists()


def test_the_example(installed, model, workspace):
    model.script[:] = [typed("touch junk"), FINISH, FINISH]
    typing = "Do the task.\n/rewind\n/rewind 0 No junk.\n"
    command = [sys.executable, EXAMPLES / "openhands_plugin.py", workspace, "openai/scripted"]
    env = model_variables(model) | in_home(installed[0])
    shown = subprocess.check_output(command, env=env, input=typing, text=True)
    assert "0: terminal(touch junk)" in shown
    assert "read_checkpoint" in str(model.requests[0]["tools"])
    assert "No junk." in last(model.requests[2])
    assert not os.listdir(workspace)


def test_uninstall_removes_it(installed):
    home, _ = installed
    assert list(home.rglob("plugin.json"))
    assert "Removed" in agentrewind("openhands", "uninstall", env=os.environ | in_home(home)).stdout
    assert not list(home.rglob("plugin.json"))


def test_one_conversation_can_name_the_plugin(start, workspace):
    chat = start(build=Agent, plugins=[PluginSource(source=str(SHIPPED))])
    first = chat.play(sh("touch x"), "Done.")
    chat.play(say="/agentrewind:rewind")
    assert chat.state.activated_knowledge_skills == []
    (request,) = chat.play("Done.", say="/rewind 0")
    assert request["messages"][:-1] == first[0]["messages"]
    assert not os.listdir(workspace)


def test_an_agents_own_config_wins_over_the_plugins(start):
    chat = start(agent={"config": {"max_rewinds": 0}}, plugins=[PluginSource(source=str(SHIPPED))])
    assert "No rewinds are left" in last(chat.play(rewind(0), "Done.")[1])


def test_with_no_config_it_keeps_what_the_run_excludes(start, workspace, tmp_path, monkeypatch):
    (tmp_path / "rewind.yaml").write_text("exclude: [.env]\n")
    options = {"build": Agent, "plugins": [PluginSource(source=str(SHIPPED))], "persistence_dir": tmp_path / "saved"}
    monkeypatch.setenv("AGENTREWIND_CONFIG", str(tmp_path / "rewind.yaml"))
    (before := start(**options)).play("Done.")
    monkeypatch.delenv("AGENTREWIND_CONFIG")
    start(conversation_id=before.state.id, **options).play(sh("touch .env x"), rewind(0), "Done.")
    assert os.listdir(workspace) == [".env"]
