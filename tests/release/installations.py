"""Two installations to run programs in: the release that wrote format 1, and the present code."""

import io
import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from tests import warm

COMMIT = "32e9966"
ROOT = Path(__file__).parents[2]

_QUIET = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LOG_AUTO_CONFIG": "false",
    "MSWEA_CONFIGURED": "1",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",
    "MSWEA_SILENT_STARTUP": "1",
    "OPENHANDS_SUPPRESS_BANNER": "1",
}
_CORE = """
from agentrewind import Run, adapter, plugins
plugins.register(sys)
plugins.unregister(sys)
"""
_HARNESSES = """
import agentrewind_langgraph, deepagents, langchain.agents, langchain_openai, langgraph.checkpoint.sqlite
import minisweagent.run.mini, openai.resources.chat, openhands.sdk, openhands.tools.preset.default
"""
_RELEASE_COMMANDS = """
import typer, agentrewind._cli.main, agentrewind._plugins, agentrewind._view.page, agentrewind._view.report
agentrewind._plugins.manager().hook.agentrewind_commands(app=typer.Typer())
"""
_HOLD = """
import sys
from agentrewind import Run
with Run.open(*sys.argv[1:]) as run:
    run.checkpoint()
    print("live", flush=True)
    sys.stdin.read()
    run.checkpoint()
"""


class Installation:
    """Its programs get a scratch home, and none of the user's variables or keys."""

    def __init__(self, python, home):
        self.python, self.home = str(python), home
        self._fixed = _QUIET | {"HOME": str(home), "OH_PERSISTENCE_DIR": str(home / ".openhands")}

    def variables(self, **more):
        kept = {k: v for k, v in os.environ.items() if k in ("PATH", "LANG") or k.startswith(("PYTHON", "LC_"))}
        return kept | self._fixed | {name: str(value) for name, value in more.items()}

    def run(self, program, *arguments, imports=_HARNESSES, expect=0, cwd=None, **variables):
        """`imports` is done once for all programs that name it. `expect` is the exit code."""
        # Harnesses read their variables on import. Naming the interpreter gives each installation its own server.
        first = f"# {self.python}\nimport os, sys\nsys.dont_write_bytecode = False\n"
        first += f"os.environ.clear()\nos.environ.update({self._fixed | {'PATH': os.defpath}})"
        with patch.object(sys, "executable", self.python):
            options = {"cwd": cwd or self.home, "env": self.variables(**variables)}
            done = warm.run(
                first + _CORE + imports, Path(__file__).with_name("launch.py"), program, *arguments, **options
            )
        assert expect in (None, done.returncode), f"Exit code {done.returncode}\n{done.stdout}{done.stderr}"
        return done


class Release(Installation):
    """A virtual environment with the release's packages and entry points, which borrows every other library."""

    def __init__(self, top, home):
        super().__init__(top / "venv/bin/python", home)
        self.source = top / "source"
        """Its packages, examples and docs."""
        self.script = top / "venv/bin/agentrewind"
        _export(self.source)
        venv.create(top / "venv", symlinks=True)
        (self.site,) = top.glob("venv/lib/*/site-packages")
        for library in Path(sysconfig.get_path("purelib")).iterdir():
            if "agentrewind" not in library.name and library.name != "__pycache__":
                (self.site / library.name).symlink_to(library)
        for package in self.source.glob("packages/*"):
            self._install(package)
        self.script.write_text("from agentrewind._cli.main import main\n\nif __name__ == '__main__':\n    main()\n")

    def agentrewind(self, *arguments, store, check=True):
        """The release's command."""
        expect = 0 if check else None
        return self.run(self.script, *arguments, imports=_RELEASE_COMMANDS, expect=expect, AGENTREWIND_STORE=store)

    @contextmanager
    def holding(self, name, workspace, store):
        """Gives a process in which that run is live. Unless it was killed, it saves once more at the end."""
        command = [self.python, "-c", _HOLD, name, workspace, store]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.home, env=self.variables(), **pipes) as process:
            assert process.stdout.readline() == "live\n"
            yield process
        assert process.returncode <= 0, "the release could not go on with its run"

    def _install(self, package):
        project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
        name, version = project["name"].replace("-", "_"), project["version"]
        plugins = project.get("entry-points", {}).get("agentrewind", {})
        (self.site / f"{name}.pth").write_text(f"{package / 'src'}\n")
        (info := self.site / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text("[agentrewind]\n" + "".join(f"{k} = {v}\n" for k, v in plugins.items()))


def _export(directory):
    command = ["git", "archive", COMMIT, "packages", "examples", "docs", "README.md"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.fail(
            f"These tests run the release, commit {COMMIT}, which git cannot find here. Use a clone with the whole "
            f"history (`git fetch --unshallow`). git said: {done.stderr.decode()}",
            pytrace=False,
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(directory, filter="data")
