"""An agent that is missing or untested, and what installing the package changes."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.command import agentrewind


def pretend(directory, name, version):
    (directory / f"{name}-{version}.dist-info").mkdir()
    (directory / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")


@pytest.mark.skipif(find_spec("sweagent") is not None, reason="SWE-agent is installed")
@pytest.mark.parametrize("command", ["run", "run-batch", "enable"])
def test_a_missing_sweagent_gets_one_line(command):
    done = agentrewind("sweagent", command, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert "sweagent is not installed" in done.stderr


@pytest.mark.parametrize(
    ("command", "name", "version"),
    [
        ("sweagent run", "sweagent", "0.0.1"),
        ("sweagent enable", "sweagent", "2.0"),
        ("mini swebench", "mini_swe_agent", "1.17"),
    ],
)
def test_an_untested_version_gets_one_line(tmp_path, monkeypatch, command, name, version):
    pretend(tmp_path, name, version)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = agentrewind(*command.split(), check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert f"is untested with {version}" in done.stderr


def test_installing_the_package_changes_nothing():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], text=True)
    assert "agentrewind_sweagent" not in loaded.split()
