"""Runs the installed command, as a user would."""

import subprocess
import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("agentrewind"))


def agentrewind(*args, check=True, **options):
    result = subprocess.run([COMMAND, *map(str, args)], capture_output=True, text=True, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
