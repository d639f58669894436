"""The command without the half second that a new Python takes to start, for tests that call it many times."""

import logging
import os
import sys
import traceback
from subprocess import CompletedProcess
from tempfile import TemporaryFile

from agentrewind._cli.main import main


def agentrewind(*args, check=True, cwd="."):
    """Not while this process has a run open: SQLite's connections must not cross a fork."""
    with TemporaryFile("w+", newline="") as out, TemporaryFile("w+", newline="") as err:
        if (child := os.fork()) == 0:
            code = 70
            try:
                os.chdir(cwd)
                logging.root.handlers.clear()
                sys.argv, sys.stdout, sys.stderr = ["agentrewind", *map(str, args)], out, err
                main()
            except SystemExit as exit:
                code = exit.code or 0
                if isinstance(code, str):
                    print(code, file=err)
                    code = 1
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0)
        err.seek(0)
        result = CompletedProcess(args, code, out.read(), err.read())
    assert not check or code == 0, result.stdout + result.stderr
    return result
