"""What the release wrote outside the store still works."""

import json
import os
import shutil
import subprocess
import sysconfig
import venv

import pytest

from tests.bench import scene as bench
from tests.command import COMMAND, agentrewind
from tests.release.fixtures import GROUP
from tests.release.reports import narrowed
from tests.script import Call, ScriptedModel, everything, last, rewind, sh

pytestmark = GROUP

LOADERS = """
from importlib.util import find_spec
for name in ("run_single", "run_batch", "run_replay"):
    print(type(find_spec(f"sweagent.run.{name}").loader).__module__.partition(".")[0] == "agentrewind_sweagent")
"""
WITHOUT_THE_IMPORT = """
import sys
from openhands.sdk import Agent, Conversation
from tests.release.agents import llm
conversation = Conversation(agent=Agent(llm=llm(sys.argv[1])), workspace=sys.argv[2], visualizer=None)
conversation.send_message("Do the task.")
conversation.run()
conversation.close()
"""


def test_the_file_that_sweagent_enable_wrote_arms_the_hook_and_disable_removes_it(release, tmp_path):
    # SWE-agent is not published. Its version and the names of its modules are enough here.
    stand_in = tmp_path / "stand-in"
    metadata = {"sweagent-1.1.0.dist-info/METADATA": "Name: sweagent\nVersion: 1.1.0\n"}
    modules = ("__init__", "run/__init__", "run/run_single", "run/run_batch", "run/run_replay")
    bench.write(stand_in, metadata | {f"sweagent/{name}.py": "" for name in modules})
    before = set(release.site.glob("*.pth"))
    release.run(release.script, "sweagent", "enable", PYTHONPATH=stand_in)
    (written,) = set(release.site.glob("*.pth")) - before

    venv.create(tmp_path / "upgraded", symlinks=True)
    (site,) = tmp_path.glob("upgraded/lib/*/site-packages")
    (site / "present.pth").write_text(f"{stand_in}\nimport site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    shutil.move(written, site)

    def python(*arguments):
        command = [tmp_path / "upgraded/bin/python", *arguments]
        done = subprocess.run(command, env=release.variables(), capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    assert python("-c", LOADERS) == ["True", "True", "False"]
    python(COMMAND, "sweagent", "disable")
    assert python("-c", LOADERS) == ["False", "False", "False"]


@pytest.fixture
def old_plugin(release, present):
    release.run(release.script, "openhands", "install")
    (path,) = release.home.rglob(".mcp.json")
    # An upgrade leaves the interpreter where it is, and changes the packages behind it.
    assert release.python in path.read_text()
    path.write_text(path.read_text().replace(release.python, present.python))
    yield
    try:
        present.run(COMMAND, "openhands", "uninstall")
        assert not path.exists()
    finally:
        shutil.rmtree(path.parent, ignore_errors=True)


@pytest.mark.usefixtures("old_plugin")
def test_the_installed_openhands_plugin_turns_rewinds_on(release, present, workspace, store, tmp_path):
    typing, example = "Do the task.\n/agentrewind:rewind 0 No junk.\n", release.source / "examples/openhands_plugin.py"
    program = tmp_path / "typed.py"
    program.write_text(f"import io, runpy, sys\nsys.stdin = io.StringIO({typing!r})\nrunpy.run_path({str(example)!r})")
    with ScriptedModel([Call("terminal", {"command": "touch junk"}), "Done.", "Done."]) as model:
        variables = {"LLM_BASE_URL": model.url, "LLM_API_KEY": "none", "AGENTREWIND_STORE": store}
        present.run(program, workspace, "openai/scripted", **variables)
    assert "No junk." in last(model.requests[2]) and "Files removed: junk" in last(model.requests[2])
    assert not os.listdir(workspace)


@pytest.mark.usefixtures("old_plugin")
def test_the_installed_openhands_plugin_says_when_the_import_is_missing(present, workspace, tmp_path):
    (program := tmp_path / "stock.py").write_text(WITHOUT_THE_IMPORT)
    with ScriptedModel([rewind(0), "Done."]) as model:
        present.run(program, model.url, workspace)
    assert "agentrewind_openhands.activate" in last(model.requests[1])


def test_a_sweep_is_reported_as_it_was_and_goes_on(release, present, tmp_path, store):
    bench.make_suite(tmp_path / "suite")
    out = tmp_path / "out"

    def sweep(installation, command, strategy, *script):
        model.script[:], model.requests[:] = script, []
        arguments = bench.arguments(tmp_path, model, "--strategy", strategy, "--repeats", 1)
        installation.run(command, *arguments, imports="", AGENTREWIND_STORE=store)
        assert not model.script

    def reported(command):
        command("bench", "report", out)
        figures = json.loads((out / "report.json").read_text())
        (out / "report.json").unlink()
        return figures

    with bench.Model() as model:
        sweep(release, release.script, "continue", bench.NOTES, bench.REMOVE, *[bench.DONE] * 5)
        stuck, stuck_request = bench.results(tmp_path), model.requests[-1]
        expected = reported(lambda *words: release.agentrewind(*words, store=store))
        assert narrowed(reported(agentrewind), expected) == expected

        # Both halves of the pair start from the state that the release saved, and one rewinds into it.
        gives_up, recovers = [bench.DONE] * 5, [rewind(1, "Copy first."), sh("mv source copy"), bench.DONE]
        sweep(present, COMMAND, "paired", *gives_up, *recovers)
    assert everything(model.requests[0]).startswith(everything(stuck_request))
    results = bench.results(tmp_path)
    assert results["copy.continue.1"] == stuck["copy.continue.1"]
    assert {name: each["success"] for name, each in results.items()} == {
        "copy.continue.1": False,
        "copy.paired-continue.1": False,
        "copy.paired-rewind.1": True,
    }
