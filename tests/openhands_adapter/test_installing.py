"""`agentrewind openhands install`, in a Python environment and a home directory of the test's own."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from openhands.sdk import Agent
from typer.testing import CliRunner

from agentrewind import RewindError
from agentrewind._cli.main import application
from agentrewind_openhands import _diagnosis, _start_file, list_checkpoints
from agentrewind_openhands._names import PLUGIN
from tests import warm
from tests.command import COMMAND, in_process
from tests.openhands_adapter.chat import EXAMPLES, FINISH, SDK_IMPORTS, model_variables, typed
from tests.openhands_adapter.servers import Remote, on_loopback
from tests.script import Call, last, rewind

pytestmark = pytest.mark.xdist_group("openhands-plugin")

STOCK_PROGRAM = """
import sys
from openhands.sdk import LLM, Agent, Conversation
from openhands.sdk.plugin import PluginSource
agent = Agent(llm=LLM(model="openai/scripted", base_url=sys.argv[1], api_key="none"))
conversation = Conversation(agent=agent, workspace=".", plugins=[PluginSource(source=sys.argv[2])], visualizer=None)
conversation.send_message("Do the task.")
conversation.run()
conversation.close()
print(*(event.stdout for event in conversation.state.events if hasattr(event, "hook_command")))
"""


class Scratch:
    def __init__(self, top):
        venv.create(top / "venv", symlinks=True)
        (self.site,) = top.glob("venv/lib/*/site-packages")
        self.python, self.home = top / "venv/bin/python", top / "home"
        self.home.mkdir()
        # Older SDKs keep their plugins in the home directory, whatever else is set.
        self.variables = {"HOME": str(self.home), "OH_PERSISTENCE_DIR": str(self.home / ".openhands")}

    def borrow_packages(self):
        (self.site / "borrowed.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
        return self

    def run(self, *arguments, env=os.environ, **options):
        command = [self.python, *arguments]
        done = subprocess.run(command, env=env | self.variables, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    scratch = Scratch(tmp_path_factory.mktemp("installed")).borrow_packages()
    done = scratch.run(COMMAND, "openhands", "install")
    assert done.stderr == "" and "a stock agent in a new Python process was rewound" in done.stdout
    return scratch


@pytest.fixture
def start_file(tmp_path, monkeypatch):
    """For commands in this process, which must not write into its environment."""
    monkeypatch.setattr(_start_file, "_places", lambda: [tmp_path / "start.pth"])
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / "start.pth"


def findings(subject):
    lines = json.loads(CliRunner().invoke(application(), ["doctor", "--json"]).stdout)
    return [" | ".join(map(str, each.values())) for each in lines if each["subject"] == subject]


def pretend_installed(monkeypatch, directory, **versions):
    for name, version in versions.items():
        (info := directory / "site" / f"{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    monkeypatch.syspath_prepend(directory / "site")


def test_a_stock_agent_on_a_stock_server_rewinds(installed, model, workspace, tmp_path):
    (tmp_path / "rewind.yaml").write_text("checks: [test -e good]\n")
    variables = installed.variables | {"AGENTREWIND_CONFIG": str(tmp_path / "rewind.yaml")}
    with (
        on_loopback(tmp_path / "server", installed.python, **variables) as url,
        Remote(url, model, workspace, Agent) as remote,
    ):
        assert list_checkpoints(remote.conversation) == []
        first = remote.play(FINISH, typed("touch good"), typed("touch bad"), rewind(2), FINISH)
        assert last(first[0]) == "Do the task."
        assert "0 of 1 checks passed" in last(first[1])
        assert first[4]["messages"][:-1] == first[2]["messages"]
        assert not (workspace / "bad").exists()
        requests = remote.play(Call("invoke_skill", {"name": "agentrewind"}), FINISH, say="/rewind 3 It was fine.")
    assert (workspace / "bad").exists()
    assert requests[0]["messages"][:-1] == first[3]["messages"]
    assert "It was fine." in last(requests[0])
    assert "# Going back" in last(requests[1])


def test_the_example(installed, model, workspace):
    model.script[:] = [typed("touch junk"), FINISH, FINISH]
    example, typing = EXAMPLES / "openhands_plugin.py", "Do the task.\n/rewind\n/rewind 0 No junk.\n"
    assert "import agentrewind" not in example.read_text()
    shown = installed.run(example, workspace, "openai/scripted", env=model_variables(model), input=typing).stdout
    assert "0: terminal(touch junk)" in shown
    assert "read_checkpoint" in str(model.requests[0]["tools"])
    assert "No junk." in last(model.requests[2])
    assert not os.listdir(workspace)


def test_uninstall_leaves_nothing_behind(tmp_path):
    scratch = Scratch(tmp_path).borrow_packages()
    before = set(tmp_path.rglob("*"))
    # One process, and no trial, as each import of the SDK takes seconds.
    program = """
from agentrewind_openhands import _installed, _start_file
from tests.command import in_process
print(_start_file.write(), _installed.add(), _installed.find_enabled())
print(in_process("openhands", "uninstall"), in_process("openhands", "uninstall"))
"""
    added, removed, again = scratch.run("-c", program, cwd=EXAMPLES.parent).stdout.strip().splitlines()
    assert str(scratch.site) in added and str(scratch.home) in added
    assert removed.startswith("Removed") and "not installed" in again
    assert set(tmp_path.rglob("*")) == before


def test_without_the_in_process_piece_the_conversation_says_so(model, workspace, store, tmp_path):
    (program := tmp_path / "stock.py").write_text(STOCK_PROGRAM)
    model.script[:] = ["Done."]
    done = warm.run(SDK_IMPORTS, program, model.url, PLUGIN, cwd=workspace)
    for told in (last(model.requests[0]), done.stdout):
        assert "AgentRewind is not running in this conversation" in told and "agentrewind openhands install" in told
    assert not store.exists()


def test_the_start_up_file_imports_nothing_and_outlives_the_package(tmp_path, start_file):
    scratch = Scratch(tmp_path)
    (scratch.site / "openhands/sdk").mkdir(parents=True)
    (scratch.site / "openhands/sdk/__init__.py").write_text("print('the SDK')")
    modules = "import sys; print(sorted(sys.modules))"
    # Any such file makes Python load a codec.
    (scratch.site / "start.pth").write_text("import sys\n")
    before = scratch.run("-c", modules).stdout
    _start_file.write().replace(scratch.site / "start.pth")
    assert scratch.run("-c", modules).stdout == before

    def import_the_sdk():
        done = scratch.run("-c", "import openhands.sdk")
        assert done.stdout == "the SDK\n"
        return done.stderr

    assert import_the_sdk() == ""
    (scratch.site / "agentrewind_openhands").mkdir()
    assert import_the_sdk() == "", "an uninstaller may leave the directory"
    (scratch.site / "adapter.pth").write_text(str(PLUGIN.parents[1]))
    assert import_the_sdk() == "agentrewind: not loaded into OpenHands. No module named 'packaging'\n"


def test_doctor_names_the_missing_half(start_file, monkeypatch):
    assert "| note | not installed" in findings("OpenHands plugin")[0]
    _start_file.write()
    assert "not installed for this user" in findings("OpenHands plugin")[0]
    start_file.unlink()
    monkeypatch.setattr(_diagnosis._installed, "may_exist", lambda: True)
    monkeypatch.setattr(_diagnosis._installed, "find_enabled", lambda: PLUGIN)
    (line,) = findings("OpenHands plugin")
    assert "| note |" in line and "lacks its start-up file" in line and "agentrewind openhands install" in line


def test_install_fails_when_its_trial_does(start_file, tmp_path, monkeypatch):
    """Python does not read this start-up file, and its SDK cannot be imported."""
    monkeypatch.setattr(_diagnosis._installed, "add", lambda: None)
    monkeypatch.setattr(_diagnosis._installed, "find_enabled", lambda: PLUGIN)
    monkeypatch.setattr(sys, "executable", str(Scratch(tmp_path).python))
    result = CliRunner().invoke(application(), ["openhands", "install"])
    assert "does not work yet" in str(result.exception) and "No module named 'openhands'" in result.stdout


def test_doctor_names_a_companion_of_another_version(start_file, tmp_path, monkeypatch):
    pretend_installed(monkeypatch, tmp_path, openhands_sdk="1.50.0", openhands_tools="1.40.0")
    assert findings("openhands-tools")[0].endswith("pip install openhands-tools==1.50.0")


def test_beside_the_openhands_command_nothing_is_installed(start_file, tmp_path, monkeypatch):
    pretend_installed(monkeypatch, tmp_path, openhands="1.16.0", openhands_sdk="1.21.0")
    with pytest.raises(RewindError, match=r"Nothing was installed.*1\.21\.0 is pinned by the `openhands` command"):
        in_process("openhands", "install")
    assert not start_file.exists()
    (line,) = findings("openhands-sdk")
    assert "| note |" in line and "`agentrewind wrap -- openhands`" in line


def test_where_no_start_up_file_can_be_written_the_plugin_is_installed_all_the_same(monkeypatch):
    added = []
    monkeypatch.setattr(_start_file, "_places", lambda: [Path(__file__, "start.pth")])
    monkeypatch.setattr(_diagnosis._installed, "add", lambda: added.append(PLUGIN))
    monkeypatch.setattr(_diagnosis._installed, "may_exist", lambda: bool(added))
    monkeypatch.setattr(_diagnosis._installed, "find_enabled", lambda: added[0])
    said = in_process("openhands", "install")
    assert added and "Cannot write" in said and "start.pth" in said
    assert "can write to" in said and "--import-modules agentrewind_openhands.activate" in said
