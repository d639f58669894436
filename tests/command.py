"""Runs the installed command, as a user would."""

import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from agentrewind._cli.main import application
from tests import warm

COMMAND = str(Path(sys.executable).with_name("agentrewind"))

_IMPORTS = """
import agentrewind._cli.main, agentrewind._run.run, agentrewind._turn.turn
agentrewind._cli.main.application()
"""
_AGENT_IMPORTS = f"{_IMPORTS}import langchain.agents, langchain_openai, openai.resources.chat"


def agentrewind(*args, check=True, **options):
    if options.keys() <= {"cwd", "env"}:
        result = warm.run(_AGENT_IMPORTS if args[:1] == ("run",) else _IMPORTS, COMMAND, *args, **options)
    else:
        result = subprocess.run([COMMAND, *map(str, args)], capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def in_process(*args):
    """Quicker, where the process is not what is tested. Gives the output, and lets a `RewindError` through."""
    result = CliRunner().invoke(application(), [*map(str, args)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout
