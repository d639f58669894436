"""The packages as users get them: built, installed outside the checkout, and never from a public index."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEAVY = re.compile(
    r"lang|openhands|smol|swe|mini|openai|litellm|numpy|scipy|pandas|polars|scikit|matplotlib|ray$", re.I
)


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_install_line_takes_one_of_our_names_from_an_index():
    files = [
        ROOT / "README.md",
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("packages/*/src/**/*.py"),
        *ROOT.glob("*/*/Dockerfile"),
    ]
    text = "\n".join(path.read_text() for path in files).replace("\\\n", " ")
    lines = re.findall(r"(?:pip install|uv add|uv tool install|pipx install|uvx) ([^`&\n]*)", text)
    assert len(lines) > 5
    for line in lines:
        assert not re.search(r"(^|[\s'\"])agentrewind", line), line
        # Each of the others depends on the core, which would then be looked up by name.
        assert re.search(r"core|agentrewind-\*", line) or not re.search(r"packages/|_adapter|agentrewind_", line), line


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    built = tmp_path_factory.mktemp("wheels")
    run(os.environ["UV"], "build", "--all-packages", "--wheel", "--out-dir", built, cwd=ROOT)
    return {path.name.split("-")[0]: path for path in built.glob("*.whl")}


@pytest.mark.install
def test_the_wheels_hold_every_file_of_the_source(wheels):
    packed = {name for path in wheels.values() for name in zipfile.ZipFile(path).namelist()}
    tracked = {path.split("/src/")[1] for path in run("git", "ls-files", "packages/*/src/*", cwd=ROOT).split()}
    assert len(wheels) == 7 and not tracked - packed


@pytest.mark.install
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_the_demo_runs_from_wheels_and_from_a_git_url(installer, wheels, tmp_path):
    uv, python, command = os.environ["UV"], tmp_path / "venv/bin/python", tmp_path / "venv/bin/agentrewind"
    run(uv, "venv", "--python", sys.executable, *["--seed"] * (installer == "pip"), "venv", cwd=tmp_path)

    def install(*what):
        start = [uv, "pip", "install", "--python", python] if installer == "uv" else [python, "-m", "pip", "install"]
        run(*start, "--no-compile", "-c", ROOT / "constraints.txt", *what, cwd=tmp_path)

    def origins():
        """Only a package that did not come from an index has this file."""
        found = tmp_path.glob("venv/lib/*/site-packages/agentrewind*.dist-info")
        return [json.loads((each / "direct_url.json").read_text()) for each in found]

    install(wheels["agentrewind"])
    installed = [
        each["name"] for each in json.loads(run(uv, "pip", "list", "-p", python, "--format=json", cwd=tmp_path))
    ]
    assert "blake3" in installed and not list(filter(HEAVY.match, installed))
    (tmp_path / "project").mkdir()
    run(command, "checkpoint", "job", "--workspace", "project", cwd=tmp_path)
    run(command, "view", "job", "--no-open", "--output", "page.html", cwd=tmp_path)
    assert "langgraph: not installed" in run(command, "doctor", cwd=tmp_path)

    install(wheels["agentrewind"], wheels["agentrewind_gateway"])
    wrapped = run(command, "wrap", "--workspace", "project", "--upstream", "http://127.0.0.1:9", "env", cwd=tmp_path)
    assert "OPENAI_BASE_URL=http://127.0.0.1:" in wrapped

    install(wheels["agentrewind"], wheels["agentrewind_langgraph"])
    # A harness takes minutes to install, so these only show that their commands load.
    install("--no-deps", *(wheels[f"agentrewind_{name}"] for name in ("bench", "openhands", "smolagents", "sweagent")))
    assert all(name in run(command, "--help", cwd=tmp_path) for name in ("bench", "openhands", "sweagent"))
    assert "3 of 3 git-ignored fixtures" in run(command, "demo", cwd=tmp_path)
    assert ["archive_info" in each for each in origins()] == [True] * 7

    run(uv, "pip", "uninstall", "-p", python, *wheels, cwd=tmp_path)
    install(*(f"git+{ROOT.as_uri()}#subdirectory=packages/{name}" for name in ("core", "langgraph_adapter")))
    assert "3 of 3 git-ignored fixtures" in run(command, "demo", cwd=tmp_path)
    assert ["vcs_info" in each for each in origins()] == [True] * 2


@pytest.mark.install
def test_the_sdk_that_the_openhands_command_pins_is_not_replaced(wheels, tmp_path):
    uv, python = os.environ["UV"], tmp_path / "venv/bin/python"
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run(uv, "pip", "install", "-p", python, "--no-deps", "openhands==1.16.0", "openhands-sdk==1.21.0", cwd=tmp_path)
    ours = wheels["agentrewind"], wheels["agentrewind_openhands"]
    plan = subprocess.run(
        [uv, "pip", "install", "-p", python, "--dry-run", *ours], cwd=tmp_path, capture_output=True, text=True
    )
    assert "+ agentrewind-openhands" in plan.stderr and "openhands-sdk" not in plan.stderr, plan.stderr


@pytest.mark.install
def test_what_uv_installs_from_a_clone_outlives_the_clone(tmp_path):
    """uv reads the workspace's settings, which could make it link to the core instead of copying it."""
    uv, python, clone = os.environ["UV"], tmp_path / "venv/bin/python", tmp_path / "clone"
    run("git", "clone", ROOT, clone, cwd=tmp_path)
    run(uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    packages = ["packages/core", "packages/langgraph_adapter"]
    run(uv, "pip", "install", "--python", python, "-c", "constraints.txt", *packages, cwd=clone)
    shutil.rmtree(clone)
    command = python.with_name("agentrewind")
    assert run(command, "--version", cwd=tmp_path).split()[::2] == ["agentrewind", "agentrewind-langgraph"]
    assert "3 of 3 git-ignored fixtures" in run(command, "demo", cwd=tmp_path)
