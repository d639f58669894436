"""As `python PROGRAM ARGUMENTS`, but a success skips freeing the harnesses' modules, which takes longer than a turn."""

import atexit
import os
import runpy
import sys

if __name__ == "__main__":
    del sys.argv[0]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
